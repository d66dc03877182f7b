"""Building the corpus's graph, and the ``Reader`` that later links new texts to it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from ..._progress import Advance
from ...data.table import quoted
from ...errors import InputError
from ...graphs.arrays import offsets, owners
from ...graphs.sparse import Csr
from ...graphs.tokens import Tokens
from ...text import STOP_WORDS, Encoder, Tokenizer
from ...text.rows import unit_length
from ..common.dataset import Dataset
from ..common.fitting import progress
from ..common.lexicon import Lexicon
from ..common.plan import Plan
from ..common.samples import cells_of, texts_of
from ..common.tfidf import inverse_document_frequency
from .annotations import Annotations, entities_path, read_annotations
from .entities import Entities, sentences_of
from .graph import DOCUMENT, ENTITY, POOL, TOPIC, CorpusGraph, Features, similar
from .linker import MOST_ENTITIES
from .reader import NAME_WORDS, Reader, Vocabulary, centred, column_type, text_vectors
from .tagme import annotate
from .teacher import teacher_inputs
from .topics import fit_topics

MAX_WORDS = 30_000
LATENT_DIM = 64
DESCRIPTION_WORDS = 32
NAME_TEXTS = 5  # a word that fewer texts use may identify someone, so it names no text in a saved model


@dataclass(frozen=True)
class Built:
    """``vectors`` and ``near`` are the teacher's inputs. ``pool`` lists the rows in the pool.

    ``names`` has the uncentred vectors of the classes' descriptions, and ``matches`` each text's cosines with those.
    """

    reader: Reader
    graph: CorpusGraph
    vectors: np.ndarray
    near: sparse.csr_matrix
    pool: np.ndarray
    names: np.ndarray
    matches: np.ndarray

    def inputs(self, rows: np.ndarray) -> tuple[np.ndarray, Csr]:
        return self.vectors[rows], Csr.like(self.near[rows])

    def without_neighbours(self) -> "Built":
        """With no links between texts, neither for these nor for new ones."""
        reader = replace(self.reader, pool=self.reader.pool[:0], pool_words=self.reader.pool_words[:0])
        none = sparse.csr_matrix(self.graph.links[DOCUMENT].shape, dtype=np.float32)
        graph = replace(self.graph, links={**self.graph.links, DOCUMENT: none})
        return replace(self, reader=reader, graph=graph, near=self.near[:, :0])


def _annotations(plan: Plan, data: Dataset, texts: list[str], advance: Advance) -> Annotations:
    """From TAGME or a file. Empty for the other sources of entities."""
    settings = plan.settings
    if settings.entities == "tagme":
        return annotate(texts, settings.tagme_language, settings.min_rho, advance)
    if (path := entities_path(settings.entities)) is None:
        return Annotations()
    ids = cells_of(data.samples, "id")
    return read_annotations(path, texts, ids if any(ids) else list(map(str, range(len(ids)))), settings.min_rho)


def _lexicon(plan: Plan, data: Dataset, tokens: Tokens, advance: Advance) -> Lexicon:
    rows, settings = np.arange(data.learnable), plan.settings
    least = settings.min_count or (1 if data.learnable < 1000 else 2)
    if len(tokens.words) > MAX_WORDS:
        least = max(least, int(np.sort(tokens.counts(rows))[-MAX_WORDS - 1]) + 1)
    # Without whitening, an encoder's vectors of single words are so alike that most entities would be joined.
    own = {"min_count": least, "whiten": settings.vectors.startswith("hf:")}
    return Lexicon.fit(tokens, rows, plan.vectors, settings | own, plan.seed, advance, saved=False)


def latent_vectors(tf_idf: sparse.csr_matrix, seed: int) -> np.ndarray:
    """Word vectors from the corpus alone, by latent semantic analysis."""
    if not tf_idf.nnz:
        return np.zeros((tf_idf.shape[1], 1), np.float32)
    _, values, axes = randomized_svd(tf_idf, min(LATENT_DIM, *tf_idf.shape), n_iter=3, random_state=seed)
    return axes[values > 1e-4 * values[0]].T


def _title_vectors(titles: Tokens, lexicon: Lexicon, table: np.ndarray) -> np.ndarray:
    """The mean vector of each title's words, which need not be in the corpus."""
    _, vectors = replace(lexicon, dropped=STOP_WORDS).inputs(titles.words)
    if lexicon.source is None:
        vectors = np.concatenate([np.zeros((1, table.shape[1]), table.dtype), table])[vectors]
    words = Vocabulary(titles.words, np.ones(0)).counts(titles)
    return unit_length(words @ unit_length(vectors.astype(np.float32)))


def _categories(plan: Plan, data: Dataset, column: str) -> list[str]:
    cells = filter(None, cells_of(data.samples[: data.learnable], column))
    counts = Counter(sorted(cells) if plan.settings.text_version > 3 else cells)  # ties would give the rows' order away
    return [value for value, _ in counts.most_common(MOST_ENTITIES)]


def _draw_pool(plan: Plan, data: Dataset) -> np.ndarray:
    """The labelled texts, up to half of the pool, and a sample of the others."""
    rng = np.random.default_rng(plan.seed)
    rank = rng.random(data.learnable)
    rank[rng.permutation(data.train)[: POOL // 2]] -= 1
    return np.sort(rank.argsort()[:POOL])


def _strongest(matrix: sparse.csr_matrix, count: int) -> sparse.csr_matrix:
    """Each row's ``count`` largest entries, largest first."""
    sizes = np.diff(matrix.indptr)
    row = owners(matrix.indptr)
    order = np.argsort(row + 1 / (2 + matrix.data.astype(np.float64)), kind="stable")
    kept = order[np.arange(len(row)) - matrix.indptr[row] < count]
    return Csr(matrix.data[kept], matrix.indices[kept], offsets(sizes.clip(max=count)), matrix.shape).scipy()


def _entity_words(
    written: sparse.csr_matrix, mentions: sparse.csr_matrix, tf_idf: sparse.csr_matrix
) -> sparse.csr_matrix:
    """The TF-IDF of the ``written`` description, else the strongest words of the texts that mention the entity."""
    if 0 in written.shape:
        return written
    lacking = sparse.diags((np.diff(written.indptr) == 0).astype(np.float32))
    contexts = (lacking @ mentions.T).tocsr()
    words = _strongest(tf_idf, 2 * DESCRIPTION_WORDS)
    starts = range(0, written.shape[0], 512)
    blocks = [_strongest(contexts[start : start + 512] @ words, DESCRIPTION_WORDS) for start in starts]
    return normalize(written + sparse.vstack(blocks, "csr"))


def _name_words(tf_idf: sparse.csr_matrix) -> np.ndarray:
    top = _strongest(tf_idf, NAME_WORDS)
    words = np.full((tf_idf.shape[0], NAME_WORDS), -1, np.int32)
    words[np.arange(NAME_WORDS) < np.diff(top.indptr)[:, None]] = top.indices
    return words


def build_graph(plan: Plan, data: Dataset, tokenizer: Tokenizer, encoder: Encoder | None) -> Built:
    """Everything is learned from the texts of ``X``. The validation set only receives messages."""
    texts, learnable, settings = texts_of(data.samples), data.learnable, plan.settings
    if encoder and settings.compact_encoder:
        encoder = encoder.compact()
    with progress(plan, data, "Annotating") as advance:
        annotations = _annotations(plan, data, texts, advance)
    with progress(plan, data, "Reading") as advance:
        tokens = Tokens.of(texts, tokenizer, advance)
    with progress(plan, data, "Word vectors (once; later runs reuse them)") as advance:
        lexicon = _lexicon(plan, data, tokens, advance)
    counts = Vocabulary(lexicon.words, np.ones(0)).counts(tokens)
    members = Csr.like(counts.scipy()[:learnable])
    vocabulary = Vocabulary(lexicon.words, inverse_document_frequency(members).astype(np.float32))
    tf_idf = vocabulary.tf_idf(members).scipy()
    table = lexicon.table if lexicon.source else latent_vectors(tf_idf, plan.seed).astype(np.float16)
    with progress(plan, data, "Topics") as advance:
        topics = fit_topics(vocabulary.content(members).scipy(), settings.topics, plan.seed, advance)
    entities = Entities.fit(texts, sentences_of(tokens)[:learnable], annotations, settings.entities, tokenizer)
    categories = {column: _categories(plan, data, column) for column in plan.node_columns}

    needs_table = encoder is None and (settings.encoder != "none" or settings.neighbours or settings.self_training)
    kept_table = table if needs_table else table[:, :0]
    cache = not settings.finetune  # no later run has this tuned encoder
    with progress(plan, data, "Encoding") as advance:
        vectors = text_vectors(texts, vocabulary.tf_idf(counts), encoder, kept_table.astype(np.float32), advance, cache)
    centre = vectors[:learnable].sum(0) / np.float32(learnable + 1)
    names = vectors[len(texts) - len(data.descriptions) :].copy()
    if blank := [text for text, vector in zip(data.descriptions, names, strict=True) if not vector.any()]:
        raise InputError(f"No word of {quoted(blank)} is in the texts. Use their words, or name an encoder.")
    matches = vectors @ names.T
    vectors = centred(vectors, centre)
    pool = _draw_pool(plan, data)
    linkable = pool if settings.neighbours else pool[:0]
    common = sparse.diags(vocabulary.is_content & (tf_idf.getnnz(0) >= NAME_TEXTS), dtype=np.float32)
    reader = Reader(
        settings,
        tokenizer,
        vocabulary,
        entities,
        categories,
        encoder,
        topics,
        kept_table,
        centre,
        pool=vectors[linkable].astype(np.float16),
        pool_words=_name_words(tf_idf[linkable] @ common),
    )
    found = reader.links(data.samples, tokens, counts, vectors)
    links = {name: part.scipy() for name, part in found.items()}
    near = links[DOCUMENT]
    links[DOCUMENT] = sparse.csr_matrix((near.data, linkable[near.indices], near.indptr), (len(texts), len(texts)))

    embeddings = entities.embeddings(
        annotations.vectors, lambda titles: _title_vectors(Tokens.of(titles, tokenizer), lexicon, table)
    )
    written = Tokens.of([annotations.descriptions.get(title, "") for title in entities.linker.titles], tokenizer)
    described = vocabulary.tf_idf(vocabulary.counts(written)).scipy()
    descriptions = _entity_words(described, links[ENTITY][:learnable], tf_idf)
    features = {
        DOCUMENT: reader.features(counts, vectors, found),
        TOPIC: Features.of(Csr.zeros(len(topics), 0), unit_length(topics)),
        ENTITY: Features.of(descriptions, embeddings),
    }
    for column, values in categories.items():
        features[column_type(column)] = Features.of(sparse.eye(len(values), format="csr"))
    graph = CorpusGraph(features, links, similar(features[ENTITY].dense, settings.entity_threshold), learnable)
    vectors, weighted = teacher_inputs(vectors, found, reader.pool)
    return Built(reader, graph, vectors, weighted.scipy(), pool, names, matches)
