"""The page in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from reports import write_run
from runs import nlnet
from videos import read_numbers, write_video

BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not BROWSER, reason="there is no Chromium")]

FRAME_ON_SCREEN = """video => {
    const canvas = new OffscreenCanvas(64, 48).getContext("2d");
    canvas.drawImage(video, 0, 0);
    return Array.from(canvas.getImageData(0, 0, 64, 48).data);
}"""
NEXT_FRAME = "video => new Promise(done => video.requestVideoFrameCallback(() => done()))"


def test_a_clip_plays_by_itself_on_a_phone_and_nothing_is_fetched(tmp_path):
    write_video(tmp_path / "a.mp4", 120)
    names = ["<script>document.title = 'run'</script>", "long" * 60]
    run = write_run(tmp_path / "mine", tmp_path, ["a.mp4#t=1,3"], names, [[0.1, 0.9]], [0])
    nlnet("report", run)
    (tmp_path / "a.mp4").unlink()
    address = (run / "report.html").as_uri()

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=BROWSER) as browser,
    ):
        page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))  # as of a blocked load
        page.goto(address)
        video = page.locator("video")
        video.scroll_into_view_if_needed()
        page.wait_for_function("() => document.querySelector('video').currentTime > 0")
        frames = []
        for _ in range(5):
            video.evaluate(NEXT_FRAME)
            frames.append(np.reshape(video.evaluate(FRAME_ON_SCREEN), (48, 64, 4))[..., :3])
        shown = set(read_numbers(frames))
        assert len(shown) > 1
        assert shown <= set(range(30, 90))

        assert page.title() == "mine"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert complaints == []
