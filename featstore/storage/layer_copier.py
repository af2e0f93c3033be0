"""Writes one layer from its original in another store, and proves that the two are the same."""

from featstore.errors import DamageError, StoreError
from featstore.storage.chunks import LayerReader
from featstore.storage.layer_writer import LayerTarget, LayerWriter
from featstore.storage.names import Layer
from featstore.storage.parts import Parts

_MARK = 12
"""A copy's id ends with this much of the original's checksum. So a stopped one is known again."""


class LayerCopier(LayerWriter):
    verb = "Copying"

    def __init__(
        self, target: LayerTarget, earlier: list[Parts], original: LayerReader, checksum: str
    ) -> None:
        self._checksum, self._copied = checksum, False
        super().__init__(target, list(filter(self._is_copy, earlier)))
        self._source = self._source or original

    def copy(self, part: int) -> int:
        self._copied = True
        return super().copy(part)

    def finish(self) -> Layer:
        layer, parts = super().finish(), self._parts
        assert parts is not None
        if layer.checksum != self._checksum:
            raise StoreError(f"{parts.folder} differs from its original. Run the copy again.")
        is_new = self._copied or layer.generation.id != self._target.published
        for part in layer.generation.parts if is_new else ():
            try:
                parts.verify(part)
            except DamageError as error:
                parts.drop(part)
                raise StoreError(
                    f"{error.path} did not arrive whole. Run the copy again, which replaces it."
                ) from None
        return layer

    def _is_copy(self, parts: Parts) -> bool:
        """Not what the same model gave on another machine, which differs in its last bits."""
        if parts.missing():
            return parts.generation.id.endswith(self._checksum[:_MARK])
        return parts.checksum() == self._checksum

    def _id(self, dtype: str) -> str:
        return super()._id(dtype)[:-_MARK] + self._checksum[:_MARK]
