import pytest

from tts_trainer.encoding import decode_text
from tts_trainer.errors import DataError

SHORT = ["£5", "¿Sí?", "…", "з+амок", "~{ab~}", "#1", "“Hi”", "骂", "t͡ʃ˥˩", ""]
SAVED = [
    ("en-us", "cp1252", "It’s “déjà vu” for £5, René."),
    ("fr-fr", "cp1252", "Où est le château ? Ça dépend de l’été."),
    ("pl", "cp1250", "Dzień dobry, jak się masz?"),
    ("ru", "cp1251", "Привет, как твои дела сегодня?"),
    ("ja", "cp932", "今日はいい天気ですね。"),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("language", ["en", "ru", "cmn"])
def test_a_few_words_of_unicode_are_never_taken_for_a_code_page(encoding, language):
    for text in SHORT:
        assert decode_text(text.encode(encoding), "a.txt", language=language) == (text, None)


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(("language", "encoding", "text"), SAVED)
def test_a_code_page_is_guessed_and_named(language, encoding, text, rows):
    text = "".join(f"clip{row}.wav|{text}\n" for row in range(rows))
    assert decode_text(text.encode(encoding), "a.txt", language=language) == (text, encoding)
    assert decode_text(text.encode(), "a.txt", language=language) == (text, None)


def test_a_list_in_the_code_page_of_another_language_is_refused():
    with pytest.raises(DataError, match=r"a.txt:1 is not UTF-8.*data.encoding"):
        decode_text("1.wav|Привет, мир.\n".encode("cp1251") * 50, "a.txt")


def test_a_named_encoding_wins_over_valid_utf8():
    assert decode_text("きょう".encode("iso2022_jp"), "a.txt", "iso2022_jp") == ("きょう", None)


def test_utf8_in_mixed_scripts_is_not_taken_for_a_code_page():
    rows = ["编姬疆疗" * 5, "It cost £5.", "We went home.", "Is it you?", "Yes, it is.", "Good night, all."]
    text = "".join(f'{{"id": "s1", "recording_id": "c1", "start": 0.25, "text": "{row}"}}\n' for row in rows)
    assert decode_text(text.encode(), "a.jsonl") == (text, None)
