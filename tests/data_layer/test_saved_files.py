"""Manifests as editors and spreadsheets save them, broken ones, and generated ones."""

import csv
import gzip
import io
import time
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data_layer.corpora import write
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import MAX_ROWS, ReadOptions
from tts_trainer.errors import DataError

ROWS = [
    ("wavs/a.wav", "anna", "Hello there, my friend; sit down."),
    ("wavs/café.wav", "René", "It’s “déjà vu” for £5."),
    ("wavs/007.wav", "anna", '"Stop," he said.'),
]
PIPES = "".join(f"{'|'.join(row)}\n" for row in ROWS)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("my corpus")
    for audio, _, _ in ROWS:
        write(root / audio, "")
    return root


def read(folder, content, **options):
    (folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    (listing,) = read_corpus(folder / "list.csv", ReadOptions(**options))
    rows = [row for row in listing.rows if not row.excluded]
    return [(Path(row.audio.path).relative_to(folder).as_posix(), row.speaker, row.text) for row in rows], listing


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


HEADED = [("file_name", "speaker", "text"), *ROWS]
SAVED = {
    **{name: PIPES.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "gzipped": gzip.compress(PIPES.encode()),
    "crlf": PIPES.replace("\n", "\r\n"),
    "cr": PIPES.replace("\n", "\r"),
    "blank rows": "\n \n" + PIPES.replace("\n", "\n||\n\n"),
    "spaces": PIPES.replace("|", " | ").replace("\n", " \n\xa0"),
    "trailing separators": PIPES.replace("\n", "||\n"),
    "tabs": PIPES.replace("|", "\t"),
    "backslashes": PIPES.replace("wavs/", ".\\wavs\\"),
    "another machine": PIPES.replace("wavs/", "C:\\Users\\me\\corpus\\wavs\\"),
    "file urls": PIPES.replace("wavs/", "file:///home/me/my%20corpus/wavs/"),
    "letter case": PIPES.replace("wavs/", "WAVS/").replace("a.wav", "A.WAV"),
    "macos accents": PIPES.replace("café", unicodedata.normalize("NFD", "café")),
    "ids, zeros lost": PIPES.replace("wavs/", "").replace(".wav", "").replace("007", "7"),
    "title": "My corpus\n# path|speaker|text, as of May\n" + PIPES,
    **{f"csv {mark!r}": as_csv(HEADED, delimiter=mark) for mark in ",;\t|"},
    **{f"bare csv {mark!r}": as_csv(ROWS, delimiter=mark) for mark in ",;\t|"},
    "all quoted": as_csv(HEADED, delimiter="|", quoting=csv.QUOTE_ALL),
    "excel hint": "sep=;\n" + as_csv(HEADED, delimiter=";"),
    "title above header": as_csv([("Recordings, May 2024", "", ""), ("", "", ""), *HEADED]),
    "header spelling": as_csv([(" File Name", "SPEAKER ", "Transcript"), *ROWS]),
    "other order": as_csv([row[::-1] for row in HEADED]),
    "empty first column": as_csv([("", *row) for row in HEADED]),
    "joined files": as_csv(HEADED[:2]) + "\ufeff" + as_csv([HEADED[0], *ROWS[1:]]),
    "line break in a cell": as_csv(HEADED).replace("there, my", "there,\nmy"),
    "line break among tabs": PIPES.replace("|", "\t").replace(ROWS[0][2], '"Hello there,\nmy friend; sit down."'),
    "code fence": f"```\n{PIPES}```\n",
    "unquoted commas": "file_name,speaker,text\n"
    + PIPES.replace("|", ",").replace('"Stop," he said.', '"""Stop,"" he said."'),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_same_rows(folder, way):
    rows, listing = read(folder, SAVED[way])
    assert rows == ROWS
    assert len(listing.rows) == len(ROWS)


@pytest.mark.parametrize(
    ("encoding", "language", "text"), [("cp1251", "ru", "Привет, мир."), ("cp932", "ja", "表示です。")]
)
def test_other_code_pages_need_the_language_or_the_override(folder, encoding, language, text):
    content = ("a|Plain words.\n" + f"007|{text}\n" * 20).encode(encoding)
    with pytest.raises(DataError, match=r"list.csv:2 is not UTF-8.*data.encoding"):
        read(folder, content)
    assert read(folder, content, encoding=encoding)[0][1][2] == text
    rows, listing = read(folder, content, language=language)
    assert rows[1][2] == text
    ((code, cause, _, line, _),) = listing.findings
    assert (code, line, cause) == ("legacy_encoding", 2, f"It is not UTF-8, and was read as {encoding}: '007|{text}'.")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "mac_roman", "iso2022_jp_2"])
def test_a_named_encoding_is_used(folder, encoding):
    rows, listing = read(folder, "café|Déjà vu.\n".encode(encoding), encoding=encoding)
    assert (rows, listing.findings) == ([("wavs/café.wav", None, "Déjà vu.")], [])


@pytest.mark.parametrize("header", ["", "audio|text\n"])
@pytest.mark.parametrize("mark", "|,\t")
def test_an_open_quote_swallows_no_rows(folder, header, mark):
    rows, _ = read(folder, (header + 'a|"Hello\n007|Plain words.\ncafé|He left."\n').replace("|", mark))
    assert [text for _, _, text in rows] == ['"Hello', "Plain words.", 'He left."']


@pytest.mark.parametrize("mark", "|,")
def test_an_open_quote_does_not_swallow_a_row_whose_audio_is_missing(folder, mark):
    rows, listing = read(folder, 'a|"Hello\nLJ002|He left."\n007|Fine.\n'.replace("|", mark))
    assert (rows[0][2], [(f.code, f.line) for f in listing.findings]) == ('"Hello', [("missing_audio", 2)])


def test_ragged_rows_are_located(folder):
    rows, listing = read(folder, "a|Hello.\n\n007\ncafé|One|too many.\n007|Fine.\n|No audio.\n")
    assert [text for _, _, text in rows] == ["Hello.", "Fine."]
    assert [(finding.code, finding.line) for finding in listing.findings] == [("malformed_row", n) for n in (3, 4, 6)]


def test_invisible_characters_are_shown(folder):
    _, listing = read(folder, "\ufeffa|Hello.\r\n0\u200b07|There.\r\n")
    (finding,) = listing.findings
    assert finding.line == 2
    assert "'0\\u200b07'" in finding.cause


def test_a_first_row_with_missing_audio_is_not_taken_for_a_title(folder):
    _, listing = read(folder, "gone|Hello there.\na|Good day.\n")
    assert [(finding.code, finding.line) for finding in listing.findings] == [("missing_audio", 1)]


def test_a_broken_json_line_costs_only_its_row(folder):
    rows, listing = read(folder, '{"path": "a", "text": "Hi."}\n{"path": "007", "te\n{"path": "café", "text": "Ho."}')
    assert len(rows) == 2
    assert [(finding.code, finding.line) for finding in listing.findings] == [("malformed_row", 2)]


@pytest.mark.parametrize("comment", ["# recorded in May", "// recorded in May"])
def test_a_comment_among_json_lines_is_no_row(folder, comment):
    rows, listing = read(folder, f'{comment}\n{comment}\n{{"path": "a", "text": "Hi."}}\n{comment}\n')
    assert (len(rows), len(listing.rows)) == (1, 1)
    assert [(finding.code, finding.line) for finding in listing.findings] == [("skipped_line", n) for n in (1, 2, 4)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"file_name,text\n", "no rows"),
        (b"PK\x03\x04\0\0", "Save it as CSV"),
        (bytes(range(128)) * 9, "not a text file"),
        (PIPES.encode("utf-16-le"), "data.encoding"),
        (gzip.compress(PIPES.encode())[:-20], "cannot be unpacked"),
        (b"a|ok\nb|" + b"x" * 10**7, r":2 has 10,000,002 characters"),
        (b"\n" * (MAX_ROWS + 1), "more than 20,000,000 rows"),
        (b"[\n" + b"[" * 10**5, "not valid JSON"),
    ],
    ids=[
        "empty",
        "only a header",
        "xlsx",
        "binary",
        "unmarked utf-16",
        "cut gzip",
        "long line",
        "many lines",
        "deep json",
    ],
)
def test_what_is_no_list_is_refused_quickly(folder, content, cause):
    start = time.process_time()
    with pytest.raises(DataError, match=cause):
        read(folder, content)
    assert time.process_time() - start < 3


PIECES = [*'|,;\t"\n\r {}[]:#\\/\0\ufeff~', "a", "007", "wavs/a.wav", "..", "text", "path", "speaker", "offset", "en"]
PIECES += ["Hello there.", "ˈɪ", "1e999", "x" * 300, '{"path": "a", "text": ', "null", '"\\ud800"', "²", "\n"]


@SEEDED
@given(
    st.one_of(st.binary(max_size=200), st.lists(st.sampled_from(PIECES), max_size=40).map("".join).map(str.encode)),
    st.sampled_from([None, None, ["audio", "text"], ["text", "speaker", "audio"]]),
)
def test_any_bytes_give_rows_or_a_located_error(folder, content, columns):
    (folder / "list.csv").write_bytes(content)
    try:
        (listing,) = read_corpus(folder / "list.csv", ReadOptions(columns))
    except DataError as error:
        assert "list.csv" in str(error)
    else:
        explained = {finding.line for finding in listing.findings if finding.action == "excluded"}
        assert listing.rows
        assert all(row.line in explained if row.excluded else Path(row.audio.path).is_file() for row in listing.rows)


WORDS = st.lists(st.sampled_from(["so", "café", '"no"', '"', "it's", "well,", "this;", "3", "(x)", "#"]), max_size=6)
SENTENCES = WORDS.map(lambda words: " ".join([*words, "and so it ends."]))


@SEEDED
@given(
    st.lists(
        st.tuples(st.sampled_from(ROWS), st.sampled_from(["anna", "p225", "3", "Mary Ann"]), SENTENCES), min_size=1
    ),
    st.permutations(range(3)),
    st.sampled_from(",;\t|"),
    st.booleans(),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_table_from_a_csv_writer_is_read_back(folder, items, order, mark, header, line_end, encoding):
    rows = [(row[0], speaker, text) for row, speaker, text in items]
    table = [[row[column] for column in order] for row in [HEADED[0]] * header + rows]
    assert read(folder, as_csv(table, delimiter=mark, lineterminator=line_end).encode(encoding))[0] == rows
