"""Recordings in which the picture turns red or blue for a while, from the list to the events."""

import json
import shutil

import av
import numpy as np
import pytest

from nlnet import Predictor
from nlnet.data.video.file import VideoFile
from nlnet.runs.events import event_metrics, read_events
from runs import QUICK, error_of, nlnet, result_of, rows_of

FPS = 10
CHANNELS = {"red": 0, "blue": 2}
EVENTS = [(1, 2.2, "red"), (3.5, 4.5, "blue"), (6, 7, "red")]
RECIPE = ["recipe.sampling=uniform", "recipe.epochs=null", "recipe.steps=80", "recipe.batch_size=8"]
RECIPE += ["model.width=8", "recipe.lr=0.01", "trainer.limit_val_batches=1"]


def write_recordings(root, events):
    rng, rows = np.random.default_rng(0), ["path,start,end,label,person"]
    for number in range(4):
        frames = rng.integers(20, 40, (8 * FPS, 32, 32, 3), dtype=np.uint8)
        for start, end, label in events:
            first, last = round(start * FPS) + number, round(end * FPS) + number
            frames[first:last, ..., CHANNELS[label]] += 200
            rows.append(f"{number}.mp4,{first / FPS},{last / FPS},{label},p{number}")
        with av.open(str(root / f"{number}.mp4"), "w") as container:
            stream = container.add_stream("mpeg4", FPS, width=32, height=32)
            for pixels in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    (root / "labels.csv").write_text("\n".join(rows))
    return root


def train_on(root, folder, *overrides):
    data = ["data=list", f"data.root={root}", "data.list=labels.csv", "data.background=idle"]
    nlnet("train", *data, f"run_dir={folder}", *QUICK, *RECIPE, *overrides)
    return folder


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("recordings"), EVENTS)


@pytest.fixture(scope="module")
def trained(recordings, tmp_path_factory):
    return train_on(recordings, tmp_path_factory.mktemp("events"))


def assert_close(events, expected, seconds):
    assert [event[2] for event in events] == [event[2] for event in expected]
    times = [[event[:2] for event in each] for each in (events, expected)]
    np.testing.assert_allclose(*times, atol=seconds)


def test_a_run_finds_the_events_of_its_held_out_recording_and_scores_them(trained):
    (recording,), result = read_events(trained), result_of(trained)
    shift = int(recording.video[0]) / FPS
    assert_close(recording.true, [(a + shift, b + shift, label) for a, b, label in EVENTS], 1e-6)
    assert_close(recording.predicted, recording.true, 0.3)
    assert event_metrics([recording]).items() <= result.items()
    assert (result["event_f1"], result["protocol"]["window"], recording.end) == (100, 1, 8)
    assert result["class_names"] == ["blue", "idle", "red"]


def test_predict_evaluate_and_a_shared_file_give_the_runs_events(trained, recordings, tmp_path):
    (recording,) = read_events(trained)
    nlnet("export", trained, "--out", "shared.safetensors")
    for checkpoint in (trained, "shared.safetensors"):
        events = Predictor(checkpoint).events(recordings / recording.video)
        assert_close(events, recording.predicted, 0.002)
    nlnet("evaluate", trained, "run_dir=again", "data.workers=0", "trainer.accelerator=cpu")
    assert_close(read_events(tmp_path / "again")[0].predicted, recording.predicted, 0.002)


def test_each_frame_is_decoded_once(trained, recordings, monkeypatch):
    predictor, asked, original = Predictor(trained), [], VideoFile.stored_frames

    def noted(video, indices):
        asked.append(list(indices))
        return original(video, indices)

    monkeypatch.setattr(VideoFile, "stored_frames", noted)
    predictor.events(recordings / "0.mp4")
    assert len(asked) == 1
    assert len(asked[0]) == len(set(asked[0])) > 30


def test_the_formats_agree_and_the_csv_reads_back_as_a_list(trained, recordings, tmp_path, capsys):
    videos = [recordings / f"{number}.mp4" for number in range(4)]
    events = Predictor(trained).events(videos[0])
    red = sum(end - start for start, end, label, _ in events if label == "red")

    nlnet("predict", trained, videos[0], "--events", "--plot", "events.png")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[-1] for line in lines[1:4]] == ["red", "blue", "red"]
    assert lines[-2].split() == [f"0:00:{red:05.2f}", "2", "red"]
    assert (tmp_path / "events.png").stat().st_size

    assert "1 of 2" in error_of("predict", trained, videos[0], "gone.mp4", "--events", "--json")
    found, failed = json.loads(capsys.readouterr().out)
    assert found["events"] == [event._asdict() for event in events]
    assert found["totals"]["red"] == {"seconds": pytest.approx(red), "count": 2}
    assert failed.keys() == {"video", "error"}

    nlnet("predict", trained, *videos, "--events", "--csv")
    printed = capsys.readouterr()
    assert "Total time" in printed.err
    (tmp_path / "found.csv").write_text(printed.out)
    assert list(rows_of(tmp_path / "found.csv")[0]) == ["video", "start", "end", "label", "score"]
    again = train_on(recordings, tmp_path / "again", "data.list=found.csv", "recipe.steps=1")
    (recording,) = read_events(again)
    assert_close(recording.true, Predictor(trained).events(recordings / recording.video), 1e-6)


def test_an_unread_video_is_not_said_to_have_no_events(trained, capsys):
    assert "1 of 1" in error_of("predict", trained, "gone.mp4", "--events")
    assert not capsys.readouterr().out


def test_a_segments_events_have_the_files_times(trained, recordings):
    events = Predictor(trained).events(recordings / "0.mp4", segment=(3, 5.5))
    assert_close(events, EVENTS[1:2], 0.3)


def test_no_second_counts_twice(trained, recordings, tmp_path, capsys):
    def said(*words):
        capsys.readouterr()
        nlnet("predict", trained, *words, "--events", "--root", recordings)
        return capsys.readouterr().out

    (tmp_path / "one.csv").write_text("path,start,end\n0.mp4,0,6")
    (tmp_path / "three.csv").write_text("path,start,end\n0.mp4,2,6\n0.mp4,0,4\n0.mp4,3,5")
    assert said(tmp_path / "three.csv") == said(tmp_path / "one.csv")
    video = recordings / "0.mp4"
    assert said(video, f"{recordings}/./0.mp4", tmp_path / "three.csv") == said(video)


def test_several_labels_at_once(tmp_path):
    write_recordings(tmp_path, [(1, 3, "red"), (2, 4, "blue"), (5.5, 7, "red")])
    options = ["data.label_separator='|'", "recipe.window=0.5"]
    (recording,) = read_events(train_on(tmp_path, tmp_path / "run", *options))
    assert recording.true[1].start < recording.true[0].end
    assert_close(recording.predicted, recording.true, 0.3)
    assert_close(Predictor("run").events(recording.video), recording.predicted, 0.002)


def test_a_network_with_no_background_uses_its_videos_length(recordings, tmp_path, capsys):
    train_on(recordings, tmp_path / "run", "data.background=null", "recipe.steps=1")
    assert Predictor("run").event_window() == pytest.approx(1)
    nlnet("predict", "run", recordings / "0.mp4", "--events")
    assert "train with data.background" in capsys.readouterr().err
    nlnet("export", "run", "--out", "shared.safetensors")
    assert "--window" in error_of("predict", "shared.safetensors", recordings, "--events")


def test_options_that_do_not_fit_are_refused(trained, recordings):
    assert "Leave out --every" in error_of("predict", trained, "a.mp4", "--events", "--every", 1)
    assert "--root nope is not a folder" in error_of("predict", trained, "a.csv", "--root", "nope")
    assert "is for --events" in error_of("predict", trained, "a.mp4", "--window", 1)
    assert "over a day" in error_of("predict", trained, "a.mp4", "--events", "--window", 1e30)
    with pytest.raises(SystemExit, match=r"recipe\.window needs data\.background"):
        train_on(recordings, "run", "recipe.window=1", "data.background=null")


@pytest.mark.slow
def test_a_frozen_run_on_two_processes_leaves_out_a_broken_recording(trained, recordings, tmp_path):
    root = shutil.copytree(recordings, tmp_path / "videos")
    (root / "broken.mp4").write_bytes(b"no video")
    with (root / "labels.csv").open("a") as file:
        file.write(f"\nbroken.mp4,1,2,red,{read_events(trained)[0].group}")
    options = ["recipe.train_from=head", "recipe.clips_per_video=1", "recipe.steps=4"]
    run = train_on(
        root, tmp_path / "run", f"model.pretrained={trained}", *options, "trainer.devices=2"
    )
    (recording,), result = read_events(run), result_of(run)
    assert (result["recordings_scored"], result["recordings_listed"]) == (1, 2)
    assert_close(Predictor(run).events(root / recording.video), recording.predicted, 0.002)


@pytest.mark.slow
def test_a_sweeps_table_pools_the_recordings_of_its_folds(recordings, tmp_path):
    data = [f"data.root={recordings}", "data.list=labels.csv", "data.background=idle"]
    options = [*QUICK, *RECIPE, "recipe.steps=10", "data.folds=2", "run_dir=sweep"]
    nlnet("train", "-m", "data=list", *data, *options)
    files = (tmp_path / "sweep").rglob("events.csv")
    pooled = [recording for file in files for recording in read_events(file.parent)]
    assert len(pooled) == 4
    (row,) = rows_of(tmp_path / "sweep/table.csv")
    figures = event_metrics(pooled)
    assert {name: float(row[name]) for name in figures} == pytest.approx(figures)
