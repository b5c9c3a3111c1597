import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_trainer.errors import ConfigError, DataError
from tts_trainer.export.texts import piper_phonemizer
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer


def tokenizer_for(*texts, frontend="espeak", language="en-us", convention="piper", **settings):
    empty = Tokenizer.new(TextSettings(frontend, language, convention, **settings))
    return empty.extended("".join(sentence for text in texts for sentence in empty.transcribe(text).sentences))


def spelt(tokenizer, tokens):
    return "".join(tokenizer.symbols[token] for token in tokens)


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("piper", "^_h_i_._$^_n_o_$"), ("blanks", "_h_i_._ _n_o_"), ("boundaries", "$hi. no$")],
)
def test_conventions(convention, expected):
    tokenizer = tokenizer_for("Hi. No", frontend="characters", convention=convention)
    assert spelt(tokenizer, tokenizer.encode("Hi. No")) == expected
    assert tokenizer.token_count(["hi.", "no"]) == len(expected)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en-us", "Hello, it's me!"),
        ("en-us", 'One. Two? three; four: five - six — seven… eight... nine (ten) "twelve," he said.'),
        ("en-us", "Mr. Smith paid $3.50, that is 1,000 cents, etc. and so on,"),
        ("en-us", "What?! No.\n\nNew paragraph\nsame sentence"),
        ("en-us", "“Quoted.” Next button , then ."),
        ("en-gb-x-rp", "Water, please."),
        ("fr", "« Bonjour ! » dit le garçon ; le weekend, ça va ?"),
        ("de", "Ich habe ein neues Bike. Schön!"),
        ("es", "¿Qué tal? ¡Hola, niño!"),
        ("ru", "Привет, мир! Как дела?"),
        ("ar", "مرحبا، كيف حالك؟ بخير؛ نعم."),
    ],
)
def test_without_normalising_tokens_are_those_that_pipers_runtime_feeds(language, text):
    from piper.phoneme_ids import phonemes_to_ids

    tokenizer = tokenizer_for(text, language=language, normalize=False)
    id_map = {symbol: [index] for index, symbol in enumerate(tokenizer.symbols)}
    sentences = piper_phonemizer(language)(text)
    assert {symbol for sentence in sentences for symbol in sentence} <= set(id_map)
    theirs = [phonemes_to_ids(sentence, id_map) for sentence in sentences]
    assert tokenizer.sentences(text, 1000) == theirs
    assert tokenizer.encode(text) == [token for sentence in theirs for token in sentence]


def test_the_last_of_duplicate_symbols_counts_and_all_keep_their_rows():
    tokenizer = Tokenizer("phonemes", "en-us", "blanks", tuple("_ a'b'"))
    assert tokenizer.encode("a'") == [0, 2, 0, 5, 0]
    assert tokenizer.extended("zac").symbols == tuple("_ a'b'cz")


def test_a_papers_table_gets_its_composed_letter():
    assert Tokenizer("phonemes", "de", "boundaries", ("$", "ɪ", "c", "\u00e7")).encode("ɪ\u00e7") == [0, 1, 3, 0]


@pytest.mark.parametrize("letters", ["aăâeêẹếệ", "ệếẹêeâăa", "가각간"])
def test_a_letter_with_several_marks_is_composed_whole_whatever_the_tables_order(letters):
    tokenizer = Tokenizer("characters", "vi", "boundaries", ("$", *letters))
    assert spelt(tokenizer, tokenizer.encode(letters)) == f"${letters}$"


def test_characters_writes_numbers_out_only_when_asked():
    asked = Tokenizer.new(TextSettings("characters", "en-us", "piper", normalize=True))
    assert asked.transcribe("$2 at 9 a.m").sentences == ["two dollars at nine a m"]
    assert tokenizer_for(frontend="characters").transcribe("$2").sentences == ["$2"]


def test_unknown_symbols_are_dropped_with_one_warning_that_names_them(caplog):
    tokenizer = tokenizer_for("yes no.", frontend="characters")
    assert tokenizer.sentences("yes (no). no $.", 99) == tokenizer.sentences("yes no. no .", 99)
    (record,) = caplog.records
    assert all(name in record.message for name in ("'(' (U+0028)", "')' (U+0029)", "'$' (U+0024)"))


@pytest.mark.parametrize(("text", "cause"), [("", "no words"), (" ...! ", "no words"), ("xyz", "U\\+0078")])
def test_a_text_with_nothing_left_is_an_error(text, cause):
    with pytest.raises(DataError, match=cause):
        tokenizer_for("ab!.", frontend="characters").sentences(text, 99)


def test_phonemes_are_not_phonemised_again():
    tokenizer = tokenizer_for("Hello, it's me!")
    assert tokenizer.encode("həlˈoʊ, ɪts mˌiː!") == tokenizer.encode("Hello, it's me!")


def test_a_long_sentence_is_cut_after_clauses():
    text = "the quick brown fox, " * 30
    tokenizer = tokenizer_for(text, frontend="characters", convention="boundaries")
    pieces = {spelt(tokenizer, tokens) for tokens in tokenizer.sentences(text, 50)}
    assert pieces == {"$the quick brown fox, the quick brown fox,$"}


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.text("ab ,.\n", max_size=300).map("a".__add__),
    st.integers(5, 60),
    st.sampled_from(["piper", "blanks", "boundaries"]),
)
def test_splitting_keeps_every_letter_within_the_limit(text, most, convention):
    tokenizer = tokenizer_for("ab ,.", frontend="characters", convention=convention)
    pieces = tokenizer.sentences(text, most)
    assert max(map(len, pieces)) <= most
    letters = [symbol for piece in pieces for symbol in spelt(tokenizer, piece) if symbol.isalpha()]
    assert letters == [symbol for symbol in text if symbol.isalpha()]


def test_control_characters_neither_end_the_text_nor_command_espeak():
    tokenizer = tokenizer_for("one two three")
    assert tokenizer.encode("one\0two\x01th\u200bree") == tokenizer.encode("one two three")


def test_threads_with_different_languages_do_not_mix():
    tokenizers = [tokenizer_for(language=language) for language in ("en-us", "de", "fr")] * 20
    expected = [tokenizer.transcribe("radio, station. Nation!") for tokenizer in tokenizers]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda one: one.transcribe("radio, station. Nation!"), tokenizers)) == expected
    assert expected[0] != expected[1]


def test_it_survives_json_and_records_the_phonemiser():
    tokenizer = tokenizer_for("Hello.")
    assert Tokenizer.from_dict(json.loads(json.dumps(tokenizer.to_dict()))) == tokenizer
    assert tokenizer.phonemizer.startswith("espeak-ng 1.")
    with pytest.raises(DataError, match="damaged"):
        Tokenizer.from_dict({"frontend": "espeak"})


def test_an_unknown_language_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean 'en-us'"):
        tokenizer_for(language="en_us")


def test_characters_and_phonemes_load_neither_espeak_nor_torch():
    script = """
import sys
import tts_trainer.data.resources, tts_trainer.data.settings
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer
for frontend in ("characters", "phonemes"):
    assert Tokenizer.new(TextSettings(frontend, "en-us", "piper")).extended("ab").encode("ab")
print(sorted({"espeakng_loader", "phonemizer", "torch"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("has_files_in_memory", [True, False])
def test_we_and_pipers_runtime_read_side_by_side_in_one_process(has_files_in_memory, tmp_path):
    program = f"""
import os
if not {has_files_in_memory}:
    vars(os).pop("memfd_create", None)
from piper import espeakbridge
from tts_trainer.text.espeak import data_folder, phonemize
english = phonemize("thin", "en", "piper")
espeakbridge.initialize(str(data_folder("piper")))
espeakbridge.set_voice("de")
assert phonemize("thin", "en", "piper") == english == ["\\u03b8\\u02c8\\u026an"]
assert espeakbridge.get_phonemes("thin")[0][0].startswith("t")
"""
    scrambled = os.environ | {"MALLOC_PERTURB_": "165", "XDG_CACHE_HOME": str(tmp_path)}  # glibc spoils freed memory
    assert subprocess.run([sys.executable, "-c", program], env=scrambled, check=False).returncode == 0
