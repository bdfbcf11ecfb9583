"""Encoders for free text: TF-IDF over hashed words, or a pretrained sentence-transformers model."""

import hashlib
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch

from graphsage.data.table import Column, fold_case
from graphsage.errors import InputError, format_count, import_optional, quote_value
from graphsage.features.encoders.base import ColumnEncoder, EncodedValues
from graphsage.features.encoders.tokens import Tokens, count_indices, get_list_lengths, select_vocabulary

# Scripts that are written without spaces. Each of their characters counts as a word.
UNSPACED_SCRIPT_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"

_NON_WORD_PATTERN = r"[^\p{L}\p{N}\p{M}]+"
_TFIDF_NORM = 3.0  # A text of any length then has the norm of nine standardized numbers.
_SENTENCE_FEATURE_RMS = 0.5

# What the patterns above make of each character that has occurred, by code point. Arrow compiles a pattern in every
# call, and these take milliseconds.
_spaced_characters: dict[int, str] = {}


class _TokenizedText(NamedTuple):
    """Text split in two stages: at whitespace, which is fast, then each distinct segment into words, which is slow.

    Attributes:
        segment_counts: Shape [rows, distinct segments].
        words: The CRC-32 of each word, and the index of its segment.
    """

    segment_counts: scipy.sparse.csr_array
    words: Tokens

    def count_words(self, word_hashes: np.ndarray) -> scipy.sparse.csr_array:
        """Return counts of shape [rows, len(word_hashes)]. `word_hashes` must be sorted."""
        hashes = np.asarray(self.words.values)
        indices = word_hashes.searchsorted(hashes)
        is_known = word_hashes.searchsorted(hashes, "right") > indices
        shape = (self.segment_counts.shape[1], len(word_hashes))
        return self.segment_counts @ count_indices(self.words.rows[is_known], indices[is_known], shape)


def _split_words(segments: list[str]) -> list[list[str]]:
    """Return the words of each segment."""
    new_characters = [character for character in set("".join(segments)) if ord(character) not in _spaced_characters]
    if new_characters:
        characters = pa.array(new_characters, pa.large_string())
        spaced = pc.replace_substring_regex(characters, f"({UNSPACED_SCRIPT_PATTERN})", r" \1 ")
        spaced = pc.replace_substring_regex(spaced, _NON_WORD_PATTERN, " ")
        _spaced_characters.update(dict(zip(map(ord, new_characters), spaced.to_pylist(), strict=True)))
    return [segment.translate(_spaced_characters).split() for segment in segments]


def _tokenize_text(column: Column) -> _TokenizedText:
    segment_lists = pc.utf8_split_whitespace(column.text)
    segments = segment_lists.flatten().dictionary_encode()

    segment_words = _split_words(fold_case(segments.dictionary).to_pylist())
    hashes = np.array([zlib.crc32(word.encode()) for words in segment_words for word in words], np.uint32)
    segment_indices = np.repeat(np.arange(len(segment_words)), np.fromiter(map(len, segment_words), np.int64))

    ones = np.ones(len(segments), np.float32)
    indptr = np.append(0, get_list_lengths(segment_lists).cumsum())
    shape = (len(column), len(segment_words))
    return _TokenizedText(
        segment_counts=scipy.sparse.csr_array((ones, np.asarray(segments.indices), indptr), shape),
        words=Tokens(pa.array(hashes), segment_indices),
    )


@dataclass(frozen=True)
class TextEncoder(ColumnEncoder):
    """Sublinear TF-IDF, normalized to a fixed L2 norm. Unseen words are ignored.

    Attributes:
        word_hashes: The CRC-32 of each word in the vocabulary, sorted.
        idf: The smoothed inverse document frequency of each word.
    """

    column_type: ClassVar[str] = "text"
    is_dense: ClassVar[bool] = False

    word_hashes: list[int]
    idf: list[float]

    @classmethod
    def fit(cls, column: Column) -> Self:
        text = _tokenize_text(column)
        distinct_hashes = text.words.values.unique().sort()
        vocabulary = select_vocabulary(distinct_hashes, text.count_words(np.asarray(distinct_hashes)))
        idf = 1 + np.log((1 + len(column)) / (1 + vocabulary.row_counts))
        return cls(column=column.name, word_hashes=vocabulary.tokens.to_pylist(), idf=idf.round(3).tolist())

    @property
    def width(self) -> int:
        return len(self.word_hashes)

    def describe(self) -> str:
        return f"text of {format_count(self.width, 'word')}"

    @cached_property
    def _word_hash_array(self) -> np.ndarray:
        return np.array(self.word_hashes, np.uint32)

    @cached_property
    def _idf_array(self) -> np.ndarray:
        return np.array(self.idf, np.float32)

    def encode(self, column: Column) -> EncodedValues:
        features = _tokenize_text(column).count_words(self._word_hash_array)
        features.sort_indices()
        features.data = (1 + np.log(features.data)) * self._idf_array[features.indices]
        norms = np.sqrt((features * features).sum(1))
        features.data *= np.repeat(_TFIDF_NORM / np.maximum(norms, 1e-12), np.diff(features.indptr))
        return features


class _SentenceModel(Hashable, Protocol):
    def encode(
        self, sentences: list[str], /, *, normalize_embeddings: bool = False, show_progress_bar: bool
    ) -> np.ndarray: ...

    def state_dict(self) -> Mapping[str, torch.Tensor]: ...


@lru_cache(maxsize=1)
def _load_sentence_model(model_name: str, *, allow_download: bool) -> _SentenceModel:
    sentence_transformers = import_optional("sentence_transformers", "text")
    try:
        return sentence_transformers.SentenceTransformer(
            model_name, device="cpu", local_files_only=not allow_download, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        if allow_download:
            remedy = "Check the name."
        else:
            remedy = f"The model encodes text with it. Download it once with: hf download {model_name}"
        cause = str(error).splitlines()[0]
        quoted_name = quote_value(model_name, max_length=200)
        raise InputError(f"Cannot load the text model {quoted_name}: {cause} {remedy}") from None


@lru_cache(maxsize=1)
def _compute_weights_checksum(model: _SentenceModel) -> str:
    """Return the SHA-256 of the model's float32 weights. Their names are left out, because libraries rename them."""
    tensor_digests = []
    for name, tensor in model.state_dict().items():
        # The pooler does not affect an embedding, and is initialized at random if the files lack it.
        if tensor.is_floating_point() and ".pooler." not in name:
            tensor_digests.append(hashlib.sha256(tensor.float().contiguous().numpy().data).digest())
    return hashlib.sha256(b"".join(sorted(tensor_digests))).hexdigest()


@dataclass(frozen=True)
class SentenceEncoder(ColumnEncoder):
    """Embeddings from a pretrained model. Only `fit`, for which the user named the model, may download it.

    Attributes:
        weights_checksum: That of the model in training. It is None for a model of format version 1.
    """

    column_type: ClassVar[str] = "sentences"

    model_name: str
    embedding_dim: int
    weights_checksum: str | None = None

    @classmethod
    def fit(cls, column: Column, model_name: str) -> Self:
        model = _load_sentence_model(model_name, allow_download=True)
        embedding_dim = model.encode([""], show_progress_bar=False).shape[1]
        return cls(
            column=column.name,
            model_name=model_name,
            embedding_dim=embedding_dim,
            weights_checksum=_compute_weights_checksum(model),
        )

    @property
    def width(self) -> int:
        return self.embedding_dim

    def describe(self) -> str:
        return f"text, through {self.model_name}"

    def encode(self, column: Column) -> EncodedValues:
        codes = column.text.dictionary_encode()
        distinct_texts = np.array(codes.dictionary.to_pylist(), object)
        missing_index = len(distinct_texts)
        embeddings = np.zeros((missing_index + 1, self.embedding_dim), np.float32)
        if len(distinct_texts):
            model = _load_sentence_model(self.model_name, allow_download=False)
            if self.weights_checksum not in (None, _compute_weights_checksum(model)):
                raise InputError(
                    f"The text model {quote_value(self.model_name, max_length=200)} has other weights than in "
                    "training: their checksum differs. Restore that version of it, or train again."
                )
            # Sorting makes the model's batches, and so its rounding, independent of the row order.
            order = np.argsort(distinct_texts)
            embeddings[order] = model.encode(
                list(distinct_texts[order]), normalize_embeddings=True, show_progress_bar=False
            )
        norm = np.float32(_SENTENCE_FEATURE_RMS * self.embedding_dim**0.5)
        return embeddings[np.asarray(codes.indices.fill_null(missing_index))] * norm
