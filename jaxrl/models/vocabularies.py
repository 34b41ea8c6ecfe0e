"""The two kinds of tokenizer file, behind one interface."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import tokenizers

from jaxrl.errors import JaxrlError
from jaxrl.models.weights import read_json

SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model")


class Vocabulary(Protocol):
    def encode(self, text: str, add_special: bool) -> list[int]: ...

    def encode_literal(self, text: str) -> list[int]:
        """Spells special tokens out as ordinary text."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def token_id(self, token: str) -> int | None: ...


def load_vocabulary(folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    """Reads tokenizer.json, or else a SentencePiece model. `settings` is tokenizer_config.json."""
    for name in ("tokenizer.json", *SENTENCEPIECE_FILES):
        if (folder / name).is_file():
            try:
                if name == "tokenizer.json":
                    return _Json(folder / name)
                return _SentencePiece(folder / name, settings)
            except Exception as error:  # Both libraries raise plain exceptions.
                raise JaxrlError(
                    f"{folder / name} is damaged ({error}). Copy or download it again."
                ) from error
    raise JaxrlError(f"{folder} has no tokenizer. Add its tokenizer.json or tokenizer.model.")


class _Json:
    def __init__(self, path: Path):
        self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def encode(self, text: str, add_special: bool) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=add_special).ids

    def encode_literal(self, text: str) -> list[int]:
        return self._literal.encode(text, add_special_tokens=False).ids

    @functools.cached_property
    def _literal(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        tokenizer.encode_special_tokens = True
        return tokenizer

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)


class _SentencePiece:
    """SentencePiece never finds a special token in text, so text is split at them first."""

    def __init__(self, path: Path, settings: Mapping[str, Any]):
        import sentencepiece
        from sentencepiece import sentencepiece_model_pb2

        self._model = model = sentencepiece.SentencePieceProcessor(model_file=str(path))
        # Only the start of a text gets the leading space, unless the model asks for the old way.
        proto = vars(sentencepiece_model_pb2)["ModelProto"].FromString(path.read_bytes())
        proto.normalizer_spec.add_dummy_prefix &= bool(settings.get("legacy"))
        self._continuing = sentencepiece.SentencePieceProcessor(
            model_proto=proto.SerializeToString()
        )
        self._ids = {
            model.id_to_piece(index): index
            for index in range(len(model))
            if model.is_control(index) or model.is_unknown(index)
        }
        self._ids.update(read_json(path.parent / "added_tokens.json"))
        for index, token in settings.get("added_tokens_decoder", {}).items():
            self._ids[token["content"]] = int(index)
        self._tokens = {index: token for token, index in self._ids.items()}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        adds_bos = settings.get("add_bos_token", True) and model.bos_id() >= 0
        self._opening = [model.bos_id()] if adds_bos else []

    def encode(self, text: str, add_special: bool) -> list[int]:
        ids = list(self._opening) if add_special else []
        for index, part in enumerate(self._special.split(text)):
            if index % 2:
                ids.append(self._ids[part])
            else:
                ids += (self._continuing if index else self._model).encode(part)
        return ids

    def encode_literal(self, text: str) -> list[int]:
        return [index for index in self._continuing.encode(text) if index not in self._tokens]

    def decode(self, ids: Sequence[int]) -> str:
        text, model = "", self._model
        plain: list[int] = []
        for index in ids:
            if index in self._tokens:
                text += model.decode(plain) + self._tokens[index]
                plain, model = [], self._continuing
            elif index < len(model):
                plain.append(int(index))
        return text + model.decode(plain)

    def token_id(self, token: str) -> int | None:
        index = self._ids.get(token, self._model.piece_to_id(token))
        return None if index == self._model.unk_id() else index
