"""What people call their columns and splits, in the commoner languages."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced).casefold())
    return tuple(word for word in re.split(r"[\s_\-./:()\[\]*#'\"\u200b\ufeff]+", plain) if word)


def bare(name: str) -> str:
    """A name without case, accents, spaces and punctuation."""
    return "".join(_words(name)) if len(name) <= 200 else name


def _names(listing: str) -> frozenset[str]:
    return frozenset(map(bare, listing.split()))


# In each list an earlier set beats a later one.
TEXT = [
    _names("text texts texte texto testo tekst teksti текст κείμενο metin 文本 テキスト 텍스트 نص النص متن पाठ ข้อความ"),
    _names(
        "sentence document doc content contents body message review comment comments tweet description abstract "
        "article post utterance question query feedback narrative phrase sms email ticket input "
        "inhalt nachricht beschreibung kommentar satz contenu commentaire avis contenido mensaje comentario "
        "descripción frase reseña conteúdo mensagem descrição messaggio contenuto bericht treść "
        "сообщение отзыв комментарий описание 内容 正文 评论 句子 本文 文章 내용 문장"
    ),
]
LABEL = [
    _names("label labels étiquette etiqueta etichetta etykieta etiket rótulo метка 标签 標籤 ラベル 레이블 라벨 लेबल"),
    _names("class classes target y gold_label klasse classe clase klasa luokka класс"),
    _names(
        "category categories kategorie catégorie categoría kategori kategoria категория κατηγορία 类别 分类 類別 分類 "
        "カテゴリ カテゴリー 분류 فئة الفئة تصنيف التصنيف श्रेणी वर्ग หมวดหมู่ "
        "sentiment intent topic topics tag tags polarity emotion genre thema tema thème тема тональность"
    ),
]
EXAMPLES = _names("examples patterns utterances samples phrases training_phrases questions")  # of one class
OTHER = _names("title subject headline summary type rating score stars date name titel titre título заголовок 标题")
ID = _names("id ids idx index uid uuid guid key no nr number row unnamed0 file filename path url")
SPLIT = _names("split splits set subset partition fold dataset usage")
# The last word of a column that tells who handled a row or, over numbers, when.
HANDLER = _names("annotator worker rater labeler labeller reviewer assignee reporter user username")
TIME = _names("date time timestamp at created updated modified version")
STATES = _names(  # of a ticket or an annotation
    "new open reopened backlog todo in_progress in_review on_hold blocked pending draft submitted discarded "
    "validated completed done resolved solved closed"
)
_SPLITS = {
    "train": _names("train training trn unsup unlabeled unlabelled"),
    "val": _names("val valid validation validate dev devel development"),
    "test": _names("test testing tst"),
}


def last_word(name: str) -> str:
    return "".join(_words(name[-200:])[-1:])


def is_id(name: str) -> bool:
    return bare(name) in ID or last_word(name) == "id"


def rank(name: str, tiers: list[frozenset[str]]) -> int | None:
    """How well ``name`` fits, 0 being best: the whole name first, then one word of it, as in ``review_text``."""
    if len(name) > 40 or (tiers is not LABEL and is_id(name)):
        return None
    words = _words(name)
    fits = [bare(name) in tier for tier in tiers] + [len(words) <= 3 and not tier.isdisjoint(words) for tier in tiers]
    return fits.index(True) if any(fits) else None


def is_text(name: str) -> bool:
    return rank(name, TEXT) is not None


def is_label(name: str) -> bool:
    return rank(name, LABEL) is not None


def is_known(name: str) -> bool:
    """Whether the whole of ``name`` is a usual name for a column."""
    return any(bare(name) in group for group in (*TEXT, *LABEL, OTHER, ID, SPLIT))


@lru_cache(maxsize=4096)
def split_name(value: str) -> str | None:
    """``train``, ``val`` or ``test`` for any usual spelling of them."""
    return next((split for split, spellings in _SPLITS.items() if bare(value) in spellings), None)


def split_in(name: str) -> str | None:
    """The split that a file or folder is named after, as ``news-train`` and ``dev.tsv`` are."""
    found = {split for word in _words(name) if (split := split_name(word))}
    return found.pop() if len(found) == 1 else None
