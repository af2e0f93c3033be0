"""Beam search over a batch of sentences."""

import torch
from torch import Tensor

from encoders.lstm.models import EncoderDecoder
from encoders.lstm.vocabulary import BOUNDARY_ID, SPECIAL
from encoders.text.numbered import Padded

_LONGEST_RATIO, _LONGEST_EXTRA = 3, 20


def beam_search(model: EncoderDecoder, source: Padded, beam: int) -> list[list[int]]:
    """For each sentence, the finished hypothesis with the best log probability per word.

    A finished hypothesis keeps its place in the beam for as long as its score earns it.
    """
    memory, place = model.read(source)
    device, tags = memory.values.device, model.decoder.settings.aligned
    words = torch.from_numpy(source.lengths - 2).to(device)
    limits = words if tags else _LONGEST_RATIO * words + _LONGEST_EXTRA
    going = torch.arange(len(words), device=device)
    rows = going.repeat_interleave(beam)
    memory, place = memory.take(rows), place.take(rows)
    # All start alike, so only the first may be extended.
    scores = torch.full((len(going), beam), -torch.inf, device=device)
    scores[:, 0] = 0
    said = torch.full((len(rows), 1), BOUNDARY_ID, device=device)
    ended = torch.zeros(len(rows), dtype=torch.bool, device=device)
    best: list[list[int]] = [[] for _ in going]
    best_scores = torch.full((len(going),), -torch.inf, device=device)
    while len(going):
        step = place.steps
        output, place = model.decoder(said[None, :, -1], place, memory)
        must_end = ended | (step >= limits[going]).repeat_interleave(beam)
        options = _allowed(model.head.log_prob(output[0]), must_end, ended, step, tags)
        gains, choices = options.topk(min(beam, options.shape[1]))
        scores, picks = (scores.view(-1, 1) + gains).view(len(going), -1).topk(beam)
        firsts = beam * torch.arange(len(going), device=device)[:, None]
        parents = (firsts + picks // gains.shape[1]).flatten()
        new = choices.view(len(going), -1).gather(1, picks).flatten()
        said = torch.cat([said[parents], new[:, None]], dim=1)
        just_ended = (new == BOUNDARY_ID) & ~ended[parents]
        ended = (new == BOUNDARY_ID) | scores.flatten().isinf()
        mean, which = (scores / (step + 1)).where(just_ended.view(-1, beam), -torch.inf).max(1)
        for n in (mean > best_scores[going]).nonzero().flatten().tolist():
            best[int(going[n])] = said[n * beam + which[n], 1:-1].tolist()
        best_scores[going] = best_scores[going].maximum(mean)
        stays = ~ended.view(-1, beam).all(1)
        kept = stays.repeat_interleave(beam)
        if not stays.all():
            memory = memory.take(kept)
        going, scores, said, ended = going[stays], scores[stays], said[kept], ended[kept]
        place = place.take(parents[kept])
    return best


def _allowed(options: Tensor, must_end: Tensor, ended: Tensor, step: int, tags: bool) -> Tensor:
    """No output is empty, and a tagger says a tag for each word and then ends."""
    ending = options[:, BOUNDARY_ID].masked_fill(ended | tags, 0)
    if tags:
        options[:, : len(SPECIAL)] = -torch.inf
    elif step == 0:
        options[:, BOUNDARY_ID] = -torch.inf
    options[must_end] = -torch.inf
    options[must_end, BOUNDARY_ID] = ending[must_end]
    return options
