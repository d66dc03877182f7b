import json
import pickle
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dgl_textssl.errors import InputError, LimitError, ModelError
from dgl_textssl.text import NEGATIONS, STOP_WORDS, Tokenizer, tokenizer

ASCII_PARTS = [*"aAcCstn019 .,'`?!+#-_\n\0\x1c", "n't", "cannot", "U.S", ". ", "Mr", "The", "'ll", "x" * 31, "1." * 16]
ASCII_PARTS += [*":;=()/|DP<3$%&", ":)", "c++", "a.b."]
OTHER_PARTS = [*"éİßǅ’´ʼ。？…中のカーｶﾞกเัाक؟ـ\u0301\u200d\u200b\u00ad\ufe0f\ud800\x85\xa0\u2028👍🏽🇩½ﷺ€”§"]
ascii_texts = st.lists(st.sampled_from(ASCII_PARTS), max_size=30).map("".join)
texts = ascii_texts | st.lists(st.sampled_from(ASCII_PARTS + OTHER_PARTS), max_size=30).map("".join)


def show(text, splitter=None):
    return " | ".join(" ".join(words) for words in (splitter or Tokenizer()).sentences(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("I don't, CAN’T, cannot", "i do n't ca n't can not"),
        ("it 's fine , do n't", "it 's fine do n't"),
        ("John's 'm' l'homme", "john 's m l homme"),
        ("U.S. and U.S rates, e.g., 1,200.50 or 3.5%", "u.s. and u.s. rates e.g. 1,200.50 or 3.5 %"),
        ("e-mail snake_case (a/b) C++ c#", "e mail snake case a b c++ c#"),
        ("what?!?!!", "what ? ! ? !"),
        ("Straße ΟΔΟΣ İstanbul ＡＢＣ ﬁne", "strasse οδοσ istanbul abc fine"),
        ("co\u00adop a\u200bb", "coop a b"),
        ("Привет, МИР", "привет мир"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        ("كَتَبَ الـولد؟", "كتب الولد ?"),
        ("我爱iPhone手机", "我 爱 iphone 手 机"),
        ("コーヒーを飲む ｶﾞｽ", "コーヒー を 飲 む ガス"),
        ("ไม่ดีเลย", "ไม่ ดี เล ย"),
        ("좋은 영화", "좋은 영화"),
        ("ok👍🏽❤️🇩🇪 ©", "ok 👍🏽 ❤ 🇩🇪"),
        ("Got it :) got it:-((( =) ;-) :'( :D :P :/ <3", "got it :) got it :( :) ;) :'( :d :p :/ <3"),
        ("http://a.io Note:Do x=(1) 1:3 a:p p<3 <3.5 <30", "http a io note do x 1 1 3 a p p 3 3.5 30"),
        ("5% R&D §2 ％", "5 % r & d § 2 %"),
        ("$5 €5 5£ US$1.50 ＄", "$ 5 € 5 5 £ us $ 1.50 $"),
        ("a\0b \ud800 c", "a b c"),
        ("x" * 1000 + " y", "x" * 64 + " y"),
        (" \n... -- ", ""),
    ],
)
def test_words(text, words):
    assert show(text) == words
    assert show(unicodedata.normalize("NFD", text)) == words


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ('Oil rose. "Why?" he said! it fell.', "oil rose | why ? | he said ! | it fell"),
        ("Dr. J. Lee of Acme Inc. left. Acme Inc. The end", "dr j lee of acme inc left | acme inc | the end"),
        ("It was 1987. Then the 3. place", "it was 1987 | then the 3 place"),
        ("Well... maybe... Then no", "well maybe | then no"),
        ("mr . smith is . . . dull . so is it .", "mr smith is dull | so is it"),
        ("hi\nprinter broken\nplease help", "hi | printer broken | please help"),
        ("one\r\n\r\ntwo\rthree\u2028four", "one | two | three | four"),
        ("Steps to\n- open it\n1. close it\n2) go", "steps to | open it | 1 close it | 2 go"),
        ("a list of\nthings", "a list of things"),
        ("你好。世界！好吗?好", "你 好 | 世 界 ! | 好 吗 ? | 好"),
        ("यह है। वह है।", "यह है | वह है"),
        ("डॉ. शर्मा ए.पी.जे. कलाम से मिले. वह है. ठीक", "डॉ शर्मा ए पी जे कलाम से मिले | वह है | ठीक"),
        ("Par É. Zola. Par J.-É. Roy et Ọ̀. Ade", "par é zola | par j é roy et ọ̀ ade"),
        ("لماذا؟ نعم", "لماذا ? | نعم"),
    ],
)
def test_sentences(text, sentences):
    assert show(text) == sentences
    assert show(unicodedata.normalize("NFD", text)) == sentences


def test_an_older_tokeniser_keeps_its_rules():
    old = Tokenizer.from_json({"abbreviations": [], "starters": [], "custom_words": False})
    for copy in (old, Tokenizer.from_json(old.to_json()), pickle.loads(pickle.dumps(old)), old.fit(["Oil."])):
        assert show("E\u0301. Zola :) $5 :D डॉ. शर्मा", copy) == "é | zola 5 d डॉ | शर्मा"
    assert show("$5% R&D §2", Tokenizer(version=2)) == "$ 5 r d 2"


def test_a_pickle_holds_no_word_that_was_split():
    splitter = Tokenizer()
    splitter.sentences("Ask Secretname. Now")
    assert b"ecretname" not in pickle.dumps(splitter)


FULL = "The company said that it had agreed to buy the refinery from"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"{FULL} its\n  rival last year.", 1),
        (f"{FULL} big\r\nExxon last year.", 1),
        (f"> {FULL} its\n> rival last year.", 1),
        (f"> {FULL} its\nrival last year.", 2),
        (f"{FULL} Exxon\nPlease call.", 2),
        (f"{FULL} Exxon\nSubject: oil", 2),
        (f"{FULL.upper()}\nExxon said so.", 2),
        (f"{FULL} {FULL} {FULL} it\nrival", 2),
        ("วันนี้อากาศดีมากเลย เราไปเที่ยวกัน", 2),
    ],
)
def test_only_full_lines_wrap(text, count):
    assert len(Tokenizer().sentences(text)) == count


@settings(max_examples=400)
@given(texts, st.sampled_from([1, 2, 3]))
@example("ﷺ", 2)
@example("cannot cannot cannot,cannot", 2)
def test_the_fast_paths_agree_with_the_rules(text, version):
    spans = Tokenizer(version=version).spans(text)
    assert Tokenizer(version=version).sentences(text) == [[word for word, _, _ in sentence] for sentence in spans]
    position = 0
    for word, start, end in (span for sentence in spans for span in sentence):
        assert position <= start < end <= len(text)
        assert 0 < len(word.encode().decode()) <= 64
        assert word.split() == [word]
        position = end


def test_spans_point_into_the_original():
    text = "İyi STRAẞE. Don’t go!!"
    assert [[text[start:end] for _, start, end in sentence] for sentence in Tokenizer().spans(text)] == [
        ["İyi", "STRAẞE"],
        ["Do", "n’t", "go", "!!"],
    ]


@pytest.mark.parametrize(
    ("unit", "repeats", "sentences", "words"),
    [
        ("word ", 200_000, 1, 200_000),
        ("Yes. ", 50_000, 50_000, 50_000),
        ("x", 1_000_000, 1, 1),
        (".", 1_000_000, 0, 0),
        (" ", 1_000_000, 0, 0),
        ("a" + "\u0301\u0316" * 200_000, 1, 1, 1),
        ("." + ")" * 200_000 + "é", 1, 1, 1),
    ],
    ids=["no mark", "short sentences", "long word", "dots", "spaces", "accents", "brackets"],
)
def test_pathological_documents(unit, repeats, sentences, words):
    text = unit * repeats
    found = Tokenizer().fit([text]).sentences(text)
    assert (len(found), sum(map(len, found))) == (sentences, words)


def test_refusals(monkeypatch):
    monkeypatch.setattr(tokenizer, "MAX_CHARACTERS", 10)
    for call in (Tokenizer().sentences, Tokenizer().spans, lambda text: Tokenizer().fit([text])):
        with pytest.raises(LimitError, match="limit is 10"):
            call("x" * 11)
        with pytest.raises(InputError, match="must be a string"):
            call(None)
    with pytest.raises(InputError, match="not one string"):
        Tokenizer().fit("text")


def test_learned_abbreviations_are_saved():
    corpus = [f"Our plant in Calif. makes {n} cars a day, and they all sell well. We are glad." for n in range(30)]
    text = "The Calif. Ford plant shut."
    fitted = Tokenizer().fit(corpus)
    assert fitted.to_json()["abbreviations"] == ["calif"]
    assert show(text) == "the calif | ford plant shut"
    for copy in (Tokenizer.from_json(json.loads(json.dumps(fitted.to_json()))), pickle.loads(pickle.dumps(fitted))):
        assert show(text, copy) == "the calif ford plant shut"


@pytest.mark.parametrize("corpus", [[], [""], ["It is ok. Buy it."] * 20, ["so bad. never again."] * 20])
def test_tiny_corpora_teach_nothing(corpus):
    assert Tokenizer().fit(corpus).to_json() == Tokenizer().to_json()


def test_full_stops_are_judged_as_nltk_judges_them():
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    from dgl_textssl.text.sentences import ABBREVIATIONS, STARTERS

    parameters = PunktParameters()
    parameters.abbrev_types, parameters.sent_starters = {*ABBREVIATIONS, "u.s"}, set(STARTERS)
    punkt = PunktSentenceTokenizer(parameters)
    for before in ("oil", "Inc", "ex-Gov", "U.S", "1987", "3.5", "well..", "(oil", "J"):
        for after in ("The", "the", "Exxon", "rose"):
            text = f"We saw {before}. {after} too"
            expected = 2 if (before, after) == ("J", "The") else len(punkt.tokenize(text))  # as in "vitamin D. The"
            assert len(Tokenizer().sentences(text)) == expected, text


def test_a_hook_splits_each_sentence():
    hooked = Tokenizer(lambda sentence: [word.replace("went", "go") for word in sentence.split(" ")])
    assert hooked.spans("E-mail  went out. İ Too") == [
        [("e-mail", 0, 6), ("go", 6, 6), ("out.", 13, 17)],
        [("i", 18, 19), ("too", 20, 23)],
    ]
    with pytest.raises(ModelError, match="tokenizer="):
        Tokenizer.from_json(hooked.to_json())
    with pytest.raises(InputError, match="built-in"):
        Tokenizer.from_json(Tokenizer().to_json(), str.split)
    assert Tokenizer.from_json(hooked.to_json(), str.split).sentences("A-b c") == [["a-b", "c"]]


@pytest.mark.parametrize("hook", [str.lower, len, lambda sentence: [1]])
def test_a_hook_must_return_words(hook):
    with pytest.raises(InputError, match="tokenizer returned"):
        Tokenizer(hook).sentences("Oil rose")


def test_stop_words_are_words():
    assert {"not", "n't", "no", "but"} <= NEGATIONS < STOP_WORDS
    assert "interest" not in STOP_WORDS
    assert [word for word in STOP_WORDS if show(word) != word] == []


def test_tokenising_imports_nothing_heavy():
    code = (
        "import sys; from dgl_textssl.text import Tokenizer; Tokenizer().fit(['A b.']).sentences('Dr. Lee left. Why?');"
        "print({'torch', 'transformers', 'nltk', 'dgl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
