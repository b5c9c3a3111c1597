"""A new run's language: told from its transcripts, and refused where they plainly disagree with the given one."""

import logging

import pytest

from tests.data_layer.corpora import LIMITS, data_settings, prepare, text_settings
from tests.text.readers import symbols, tokenizer
from tests.text.test_in_runs import corpus_of
from tts_trainer.data.corpus import CorpusRequest
from tts_trainer.data.record import CorpusRecord
from tts_trainer.errors import DataError
from tts_trainer.text.identification import other_language

GERMAN = [
    "Wir haben gestern noch lange über die neue Brücke gesprochen.",
    "Sie wollte nicht, dass er schon wieder zu spät nach Hause kommt.",
    "Das kleine Boot liegt seit dem Winter hinter der alten Mühle.",
    "Niemand wusste genau, warum die Lichter plötzlich ausgingen.",
    "Ich würde gern wissen, ob es morgen wieder regnen wird.",
    "Er stellte den schweren Koffer ab und setzte sich auf die Bank.",
    "Wenn du möchtest, können wir später noch einmal darüber reden.",
    "Die meisten waren müde und gingen deshalb früher als sonst schlafen.",
]
FRENCH = ["Nous avons longtemps parlé du nouveau pont.", "Elle ne voulait pas rentrer si tard chez elle."]
SOMALI = [
    "Waxaan shalay tagnay suuqa si aan u soo iibsanno cunto iyo biyo.",
    "Carruurtu waxay ku ciyaarayaan guriga hortiisa maalin kasta.",
    "Waxaan rabaa in aan barto sida loo akhriyo oo loo qoro luqadda.",
    "Dadka magaalada ku nool waxay u baahan yihiin waddooyin cusub.",
    "Roobka ayaa da'ay habeenkii oo dhan, wabiguna wuu buuxsamay.",
    "Macallinka ayaa ardayda u sheegay in ay berri soo noqdaan.",
]


def checked(folder, rows, base=None, record=None, **text):
    data = data_settings(corpus_of(folder, *rows, seconds=4.0))
    return CorpusRequest(data, text_settings(**text), LIMITS, base, record=(record or CorpusRecord()).pack()).survey()


@pytest.mark.parametrize(("rows", "language", "name"), [(GERMAN, "de", "German"), (FRENCH, "fr", "French")])
def test_the_language_is_told_from_the_transcripts_and_printed(tmp_path, caplog, rows, language, name):
    caplog.set_level(logging.INFO, "tts_trainer")
    result = checked(tmp_path, rows)
    assert [utterance.symbols for utterance in result.utterances] == [symbols(row, language) for row in rows]
    assert f"Language: {name} (text.language={language}), told from the transcripts" in caplog.text


@pytest.mark.parametrize("mark", ["", "|de"])
def test_a_fine_tune_of_an_english_voice_is_told_german(tmp_path, mark):
    voice = checked(tmp_path, [row + mark for row in GERMAN], base=tokenizer("en", region="US")).tokenizer
    assert (voice.language, str(voice.locale)) == ("de", "de")


def test_a_fine_tune_in_the_base_voices_language_keeps_its_variety(tmp_path):
    rows = ["We talked for a long time about the new bridge.", "She did not want him to come home late."]
    voice = checked(tmp_path, rows, base=tokenizer("en", region="US")).tokenizer
    assert (voice.language, voice.region) == ("en", "US")


def test_a_voice_of_characters_is_told_its_language_too(tmp_path):
    assert checked(tmp_path, SOMALI, frontend="characters").tokenizer.language == "so"


def test_a_language_that_is_plainly_wrong_stops_the_run_unless_it_is_meant(tmp_path):
    with pytest.raises(DataError, match=r"in German.*text\.language=de"):
        checked(tmp_path, GERMAN, language="en-us")
    assert checked(tmp_path, GERMAN, language="en-us", check_language=False).tokenizer.language == "en-us"
    assert checked(tmp_path, FRENCH, language="en-us").tokenizer.language == "en-us"  # too little to overrule a user


def test_a_language_that_espeak_lacks_is_not_read_as_english(tmp_path):
    with pytest.raises(DataError, match=r"in Somali.*text\.frontend=characters"):
        checked(tmp_path, SOMALI)


def test_a_run_that_has_begun_keeps_its_language(tmp_path):
    begun = prepare(corpus_of(tmp_path, *GERMAN, seconds=4.0), text=text_settings(language="en", check_language=False))
    resumed = checked(tmp_path, GERMAN, begun.tokenizer, CorpusRecord.unpack(begun.record), language="en")
    assert resumed.tokenizer == begun.tokenizer


@pytest.mark.parametrize(
    "texts",
    [
        ["Jürgen Schäfer", "Ursula Schröder", "Günther Köhler", "Wolfgang Zimmermann", "Brünnhilde Weißmüller"],
        ["JÜRGEN SCHÄFER", "URSULA SCHRÖDER", "GÜNTHER KÖHLER", "WOLFGANG ZIMMERMANN"],
        [str(number) for number in range(1000)],
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"] * 300,
        ["Ja bitte."] * 100,
        [f"[DE]{row}[DE]" for row in GERMAN],
        [],
    ],
)
def test_names_digits_and_short_texts_are_no_other_language(texts):
    assert other_language(texts, "en-us") is None


def test_a_language_that_the_library_lacks_is_never_doubted():
    assert other_language(GERMAN, "haw") is None
