"""User information from files as people save them."""

import os

import pytest

from workmem import WorkingMemory
from workmem.trinkets import UserInfoManager

OUTLINE = "name: Zoë\nversion: 1.10\nvip: true\nlikes:\n  - tea\n  - a // b, ]\nhome:\n  city: Oslo"
FILES = {
    "user.txt": OUTLINE + "  \n\n",
    "user.JSON": """{
  // Edited by hand.
  "name": "Zoë", "version": 1.10, "vip": true, /* so far */
  "likes": ["tea", "a // b, ]",],
  "home": {"city": "Oslo"}, // the last
}""",
    "user.toml": """name = "Zoë"
version = 1.10
vip = true
likes = ["tea", "a // b, ]"]
[home]
city = "Oslo"
""",
}


def contents(view):
    return [item.content for item in view.items()]


@pytest.mark.parametrize("name", FILES)
def test_every_format_encoding_and_line_end_gives_the_same_text(view, tmp_path, name):
    manager = UserInfoManager(WorkingMemory(view), str(tmp_path / name))
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32":
        for newline in "\n", "\r\n", "\r":
            (tmp_path / name).write_bytes(FILES[name].replace("\n", newline).encode(encoding))
            assert manager.generate_content() == OUTLINE


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("u.json", '```json\n{"age":\xa041}\n```\n', "age: 41"),
        ("u.toml", "```toml\nage\xa0= 41\n```", "age: 41"),
        ("u.txt", "\x1b[1mage\x1b[0m: 41\n\x1a", "age: 41"),
        ("u.json", '{"age": NaN, "pets": [], "car": null}', "age: nan\npets: []\ncar: null"),
    ],
)
def test_what_copying_and_exporting_leave_behind_is_understood(view, tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert UserInfoManager(WorkingMemory(view), tmp_path / name).generate_content() == expected


async def test_it_follows_the_file_and_outlasts_its_bad_moments(memory, done, view, tmp_path):
    path = tmp_path / "user.json"
    manager = UserInfoManager(memory, path)

    async def shown():
        assert await done(memory.update_all_managers()) == []
        return contents(view)

    assert await shown() == [] and isinstance(manager.last_error, FileNotFoundError)
    path.write_text('{"seat": "12A"}')
    assert await shown() == ["seat: 12A"]
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_text('{"seat": "14C"}')
    os.utime(path, ns=times)
    assert await shown() == ["seat: 14C"]
    path.write_text('{"seat": ')
    assert await shown() == ["seat: 14C"]
    path.unlink()
    assert await shown() == ["seat: 14C"]
    path.write_text("\n")
    assert await shown() == [] and manager.last_error is None


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("u.json", b'/* a\nb */ {"a": }', "line 2 column 12"),
        ("u.json", b'{"a": 1} /* never closed', "line 1 column 10"),
        ("u.json", b'{"a": 1, "a": 2}', "'a' has two different values"),
        ("u.json", b"[" * 100_000, "nested"),
        ("u.json", b'"\\' * 100_000, "line 1"),
        ("u.toml", b"a = 1\nb = yes", "line 2"),
        ("u.txt", "a\nZoë".encode("cp1252"), "line 2 is not valid UTF-8"),
        ("u.txt", b"PK\x03\x04", "plain text"),
        ("u.txt", b"a" * (2**20 + 1), "1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_reported_with_its_name_and_the_cause(view, tmp_path, caplog, name, data, cause):
    (tmp_path / name).write_bytes(data)
    manager = UserInfoManager(WorkingMemory(view), tmp_path / name)
    assert manager.update_working_memory() is False
    assert name in str(manager.last_error) and cause in str(manager.last_error)
    assert name in caplog.text


def test_a_folder_is_not_read_and_a_format_can_be_given(view, tmp_path):
    with pytest.raises(ValueError, match="not a file"):
        UserInfoManager(WorkingMemory(view), tmp_path).generate_content()
    (tmp_path / "profile").write_text("born = 1990-05-01")
    manager = UserInfoManager(WorkingMemory(view), tmp_path / "profile", format="toml")
    assert manager.generate_content() == "born: 1990-05-01"
