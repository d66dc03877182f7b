"""Small corpora whose labels can be read off their words."""

import numpy as np

TOPICS = {
    "crude": ["oil", "barrel", "refinery", "pipeline", "opec"],
    "grain": ["wheat", "corn", "harvest", "bushel", "barley"],
    "ship": ["port", "vessel", "cargo", "tanker", "dock"],
}
FILLER = ["rose", "fell", "today", "report", "said", "market", "week", "price"]
QUICK = {"vectors": "none", "epochs": 6, "hidden": 16, "batch_size": 16, "learning_rate": 0.02, "random_state": 0}
QUICK["cv"] = 0  # or these small corpora would each be trained on six times


def text_about(rng, *topics):
    sentences = [[rng.choice(TOPICS[topic]), *rng.choice(FILLER, 3)] for topic in topics for _ in range(3)]
    return " ".join(" ".join(rng.permutation(words)).capitalize() + "." for words in sentences)


def corpus(size=90, seed=0):
    rng = np.random.default_rng(seed)
    labels = [list(TOPICS)[i % 3] for i in range(size)]
    return [text_about(rng, label) for label in labels], labels


def multilabel_corpus(size=180, seed=0):
    rng = np.random.default_rng(seed)
    labels = [sorted(rng.choice(list(TOPICS), 1 + i % 2, replace=False).tolist()) for i in range(size)]
    return [text_about(rng, *topics) for topics in labels], labels


def write_vectors(path):
    """Vectors that cluster by topic, with one word for each that no corpus here has."""
    rng = np.random.default_rng(0)
    extra = {"crude": "petroleum", "grain": "oats", "ship": "freighter"}
    rows = {word: rng.normal(0, 0.3, 8) for word in FILLER}
    for axis, (topic, words) in enumerate(TOPICS.items()):
        rows.update({word: np.eye(8)[axis] + rng.normal(0, 0.05, 8) for word in [*words, extra[topic]]})
    path.write_text("".join(f"{word} {' '.join(f'{x:.3f}' for x in row)}\n" for word, row in rows.items()))
    return path
