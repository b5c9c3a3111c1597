"""The proofreading page in a real browser, from the keyboard to the list that training reads."""

import os

import pytest

from tests.data_layer.corpora import RATE, sound, survey, write, write_clip
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.report.proofreading import ProofClip, write_proofreading_page

pytestmark = pytest.mark.long
MARKUP = '</script><img src=x onerror="document.title=1"> {{ 1 }} &amp; =1|"é",'
NO_FILE_DIALOG = "window.showSaveFilePicker = undefined"  # as in Firefox and Safari


def corpus_of(folder, count):
    """Clip 3 is the most doubtful, then comes 1, and clip 2 starts dropped."""
    clips = [ProofClip(f"clips/a #{n}%é.wav", f"Line {n}.", 1.0, "anna", language="en-us") for n in range(count)]
    clips[1] = clips[1]._replace(doubt=0.2, text=MARKUP, note=MARKUP)
    clips[2] = clips[2]._replace(dropped=True)
    clips[3] = clips[3]._replace(doubt=0.9, note="Heard otherwise.")
    for number, clip in enumerate(clips):
        if number < 4:
            write_clip(folder / clip.audio, wave=sound(number, 1 + number / 4))
        else:
            os.link(folder / clips[0].audio, folder / clip.audio)
    write(folder / "metadata.csv", "".join(f"{clip.audio}|As prepared.\n" for clip in clips))
    return write_proofreading_page(folder / "proofread.html", clips, [MARKUP])


def focused(page):
    return page.evaluate("document.activeElement.value")


def wait_until_playing(page, seconds):
    page.wait_for_function(f"player.currentTime > 0 && Math.abs(player.duration - {seconds}) < {2 / RATE}")


def download(page, path):
    with page.expect_download() as saved:
        page.keyboard.press("Control+s")
    saved.value.save_as(path / saved.value.suggested_filename)


def test_2000_clips_are_proofread_by_keyboard_and_the_edits_survive_a_reload(page, tmp_path):
    page.add_init_script(NO_FILE_DIALOG)
    page.goto(corpus_of(tmp_path, 2000).as_uri())
    assert (page.locator("#clips textarea").count(), focused(page)) == (2000, "Line 3.")
    page.keyboard.press("Escape")
    wait_until_playing(page, 1.75)
    page.keyboard.press("Control+a")
    page.keyboard.type("So sad.")
    page.keyboard.press("Enter")
    wait_until_playing(page, 1.25)
    assert (focused(page), page.title(), page.locator("img").count()) == (MARKUP, "Proofreading", 0)
    for key in ("Enter", "Control+d", "Enter", "Control+d"):  # drops clip 0, and takes clip 2 in
        page.keyboard.press(key)

    page.reload()
    assert focused(page) == "Line 2."  # the first that is not checked
    assert page.inner_text("#counts") == "1999 kept (33.3 min), 1 dropped, 1 edited, 3 of 2000 checked"
    page.locator("#clips textarea").last.focus()
    page.keyboard.press("Shift+Enter")
    wait_until_playing(page, 1)
    assert focused(page) == "Line 1998."
    download(page, tmp_path)

    (listing,) = read_corpus(tmp_path, ReadOptions())
    assert [row.text for row in listing.rows] == [MARKUP, "Line 2.", "So sad.", *(f"Line {n}." for n in range(4, 2000))]
    assert {(row.speaker, row.language, row.excluded) for row in listing.rows} == {("anna", "en-us", False)}
    assert "1 dropped" in listing.reading


def test_a_saved_list_brings_the_edits_to_another_browser_and_to_training(page, tmp_path):
    page.add_init_script(NO_FILE_DIALOG)
    page.goto(corpus_of(tmp_path, 4).as_uri())
    page.locator("#clips textarea").nth(1).fill("Two\nlines.")
    download(page, tmp_path)
    assert [one.row.text for one in survey(tmp_path).utterances] == ["Line 0.", "Two lines.", "Line 3."]

    page.evaluate("localStorage.clear()")
    page.reload()
    for name, message in (("metadata.csv", "Nothing was changed"), ("proofread.jsonl", "has 4 of the 4 clips")):
        page.set_input_files("#chooser", tmp_path / name)
        page.get_by_text(message).wait_for()
    assert page.locator("#clips textarea").nth(1).input_value() == "Two lines."


def test_the_file_dialog_is_opened_once_and_later_saves_go_to_its_file(page, tmp_path):
    page.add_init_script("""window.dialogs = 0; window.written = [];
        const stream = { write: async (text) => written.push(text), close: async () => {} };
        window.showSaveFilePicker = async () => (dialogs++, { name: "list", createWritable: async () => stream });""")
    page.goto(corpus_of(tmp_path, 4).as_uri())
    for key in ("Control+s", "Control+d", "Control+s"):
        page.keyboard.press(key)
    assert page.evaluate("[dialogs, ...written.map((text) => text.split('dropped').length - 1)]") == [1, 1, 2]


def test_a_lost_clip_and_a_browser_without_storage_are_announced(page, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.goto(corpus_of(tmp_path, 4).as_uri())
    (tmp_path / "clips/a #3%é.wav").unlink()
    page.keyboard.press("Escape")
    page.get_by_text("Cannot play clips/a #3%é.wav").wait_for()
    page.keyboard.type("x")
    page.get_by_text("does not keep your edits").wait_for()
