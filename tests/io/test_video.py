import subprocess

import pytest

from blemish.errors import ImageError
from blemish.io.video import read_video

VIDEO_INPUT = "-f lavfi -i testsrc=size=64x64:rate=10:duration=4"
AUDIO_INPUT = "-f lavfi -i sine=duration=7:sample_rate=8000"
H264 = "-c:v libx264 -pix_fmt yuv420p -g 10"
DROP_FRAMES = "-vf select='not(between(n,5,24))' -fps_mode passthrough"
AUDIO_CODECS = {"a.mp4": "aac", "a.mov": "alac", "a.mkv": "aac", "a.webm": "libopus", "a.avi": "pcm_s16le"}
CONTAINERS = [
    ("a.mp4", f"{H264} -movflags faststart"),
    ("a.mp4", f"{H264} -movflags frag_keyframe+empty_moov"),
    ("a.mov", "-c:v mjpeg -movflags faststart"),
    ("a.mkv", H264),
    ("a.mkv", f"{H264} -live 1"),
    ("a.webm", "-c:v libvpx"),
    ("a.avi", "-c:v mjpeg"),
    ("a.avi", H264),
]
parametrize_containers = pytest.mark.parametrize(("name", "options"), CONTAINERS)


def run_ffmpeg(arguments, path):
    subprocess.run(["ffmpeg", "-v", "error", *arguments.split(), path.name], cwd=path.parent, check=True)
    return path


def summarize_video(path):
    """Return the number of decoded frames, and the error messages by frame number."""
    frames = list(read_video(str(path)))
    errors = {
        frame.name.partition("#")[2]: str(frame.content)
        for frame in frames
        if isinstance(frame.content, ImageError)
    }
    return len(frames) - len(errors), errors


@parametrize_containers
def test_longer_audio_track_is_not_damage(tmp_path, name, options):
    audio_options = f"-c:a {AUDIO_CODECS[name]}"
    path = run_ffmpeg(f"{VIDEO_INPUT} {AUDIO_INPUT} {options} {audio_options}", tmp_path / name)
    frame_count, errors = summarize_video(path)
    assert errors == {}
    assert frame_count >= 40  # ffmpeg duplicates a frame to cover the audio encoder's delay


@pytest.mark.parametrize(("start", "expected_count"), [(0.45, 35), (0.8, 32), (1.91, 20)])
def test_edit_list_is_not_damage(tmp_path, start, expected_count):
    run_ffmpeg(f"{VIDEO_INPUT} {H264}", tmp_path / "a.mp4")
    path = run_ffmpeg(f"-ss {start} -i a.mp4 -c copy", tmp_path / "trimmed.mp4")
    assert summarize_video(path) == (expected_count, {})


@parametrize_containers
@pytest.mark.parametrize("fill_with_zeros", [False, True])
def test_missing_tail_is_reported(tmp_path, name, options, fill_with_zeros):
    path = run_ffmpeg(f"{VIDEO_INPUT} {options}", tmp_path / name)
    assert summarize_video(path) == (40, {})
    content = path.read_bytes()
    head = content[: len(content) * 3 // 4]
    path.write_bytes(head.ljust(len(content), b"\0") if fill_with_zeros else head)
    assert "cut off" in list(summarize_video(path)[1].values())[-1]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_gap_and_later_truncation_are_both_reported(tmp_path, name):
    path = run_ffmpeg(f"{VIDEO_INPUT} {DROP_FRAMES} -c:v mjpeg -movflags faststart", tmp_path / name)
    assert summarize_video(path) == (20, {"6": "20 frames were dropped"})
    path.write_bytes(path.read_bytes()[:-4000])
    dropped, truncated = summarize_video(path)[1].values()
    assert dropped == "20 frames were dropped"
    assert "cut off" in truncated


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    ("selection", "expected_count"),
    [("lt(n,20)+not(mod(n,4))", 25), ("lt(n,28)+not(mod(n,3))", 32), ("lt(mod(n,5),3)", 24)],
)
def test_variable_frame_rate_has_no_drops(tmp_path, name, selection, expected_count):
    path = run_ffmpeg(f"{VIDEO_INPUT} -vf select='{selection}' -fps_mode vfr {H264}", tmp_path / name)
    assert summarize_video(path) == (expected_count, {})


@pytest.mark.parametrize("content", [None, b"", b"RIFF", b"\x1a\x45\xdf\xa3\xff", b"\0\0\0\1ftyp"])
def test_unreadable_video_gives_one_error(tmp_path, content):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    assert summarize_video(tmp_path / "a.mp4") == (0, {"": "the video is missing, empty or damaged"})
