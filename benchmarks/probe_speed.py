"""The linear probe on the top layer against scikit-learn's LogisticRegression with its defaults.

The probe's time covers reading the store and saving the result. scikit-learn's covers only `fit`.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import model_folder, parse_arguments, timed, verdict
from sklearn.linear_model import LogisticRegression

import encoders
import probes
import probes.running.sweep  # Like scikit-learn, loaded before the clock starts.

TARGET = 5
MOST_POINTS_LOST = 0.3


def main() -> bool:
    arguments = parse_arguments(__doc__)
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = model_folder(arguments, scratch)
        stores = {
            format: encoders.build(scratch / format, model, arguments.corpus, format=format)
            for format in ("hdf5", "zarr")
        }
        features = stores["hdf5"].features
        top = features.layers[-1]
        train, test = (features.select(split=s).numpy(top, "upos") for s in ("train", "test"))
        classifier, peer_seconds = timed(lambda: LogisticRegression().fit(*train))
        peer = 100 * classifier.score(*test)
        print(f"scikit-learn, layer {top}: {peer_seconds:.1f} s, accuracy {peer:.2f}")
        met = []
        for format, built in stores.items():
            result, seconds = timed(partial(probes.run, built.features, top, "upos", device="cpu"))
            ratio, accuracy = peer_seconds / seconds, 100 * result["accuracy"][0]
            met += [
                verdict(f"{format}: {seconds:.1f} s, {ratio:.1f}x", f"{TARGET}x", ratio >= TARGET),
                verdict(
                    f"{format}: accuracy {accuracy:.2f}, {accuracy - peer:+.2f} points",
                    f"-{MOST_POINTS_LOST} or better",
                    accuracy >= peer - MOST_POINTS_LOST,
                ),
            ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
