import pytest

from tests.text.readers import symbols, tokenizer
from tts_trainer.errors import DataError
from tts_trainer.text.lexicon import read_lexicon


def with_entries(text, language="en-us", **entries):
    return " | ".join(tokenizer(language).with_lexicon(entries).transcribe(text).sentences)


@pytest.mark.parametrize(
    ("language", "marked", "plain"),
    [
        ("en-us", "I saw a [[kˈæt]], and the [[ˈæpəl]].", "I saw a cat, and the apple."),
        ("en-us", "it is [[pˈæt]]'s. [[nˈoʊ]]!", "it is Pat's. No!"),
        ("fr", "l'[[otˈɛl]] et les [[amˈi]]", "l'hôtel et les amis"),
        ("ru", "в [[dˈomʲi]] у нас", "в доме у нас"),
        ("yue", "你好，[[sˈaiɜ]]界。", "你好，世界。"),
    ],
)
def test_the_words_around_fixed_ipa_are_read_as_in_the_sentence(language, marked, plain):
    assert symbols(marked, language) == symbols(plain, language)


def test_a_particle_after_fixed_ipa_stays_a_particle():
    assert symbols("[[abc]]は", "ja") == "abc wa"


def test_the_longest_entry_wins_and_capitals_in_an_entry_are_needed():
    entries = {"new": "nju", "new york": "jɔk", "US": "ʌʌ", "C++": "sɪ", "1984": "bʊk"}
    assert with_entries("NEW, New York, US, C++, 1984", **entries) == "nju, jɔk, ʌʌ, sɪ, bʊk"
    assert with_entries("tell us the news", **entries) == symbols("tell us the news")


def test_an_entry_may_respell_a_word_in_its_own_script():
    assert with_entries("明日は", "ja", 明日="あす") == symbols("あすは", "ja")
    assert with_entries("замок", "ru", замок="з+амок") == "zˈɑmʌk"
    assert with_entries("我行吗", "cmn", 行="hang2") == "wo3 xaŋ2 ma5"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it(tmp_path, encoding):
    lines = ["# names", "New York\tnu jɔɹk", "", "tomato  /təmˈɑːtəʊ/", "cafe\u0301|kafe", "either,ˈaɪðə"]
    (tmp_path / "words").write_bytes("\r\n".join(lines).encode(encoding))
    expected = {"New York": "nu jɔɹk", "tomato": "təmˈɑːtəʊ", "caf\u00e9": "kafe", "either": "ˈaɪðə"}
    assert read_lexicon(tmp_path / "words") == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [("a\tə\ntomato", "words:2"), ("cat K AE1 T", "words:1.*IPA"), ("a ə\na eɪ", "second"), ("", "empty")],
)
def test_a_bad_line_is_named(tmp_path, contents, message):
    (tmp_path / "words").write_text(contents, encoding="utf-8")
    with pytest.raises(DataError, match=message):
        read_lexicon(tmp_path / "words")
