"""A new sandbox can be given the very files that an agent left in its own."""

import pytest

from evalkit.core.environment import Mount
from evalkit.sandbox import snapshot

pytestmark = pytest.mark.anyio

WORK = """set -e
mkdir -p '/opt/a b/empty' && echo secret > '/opt/a b/-key' && chmod 600 '/opt/a b/-key'
echo run > /app/tool && chmod 4755 /app/tool && ln /app/tool /app/hard && ln -s /etc /app/link
touch -d '2020-02-02 00:00:00' /app/tool
echo edited > /app/kept && rm /app/gone && echo 'extra:x:7:' >> /etc/group
[ ! -w /bin ] || rm /bin/gunzip
mv /app/folder /opt/moved && ln -s /opt/moved /app/folder
"""
LOOK = """find /opt /app -exec stat -c '%n %F %a %u %s' {} + | grep -v directory | sort
stat -c '%h %Y' /app/tool; ls -d /opt/*/empty /bin/gunzip; cat /app/kept /etc/group /given/*
"""


async def test_files_modes_links_and_deletions_come_back(open_sandbox, tmp_path):
    given = tmp_path / "given"
    (given / "folder").mkdir(parents=True)
    for name in ("kept", "gone", "folder/inner"):
        (given / name).write_text("as given\n")
    environment = {"files": given, "workdir": "/app", "mounts": (Mount(given, "/given"),)}
    async with open_sandbox(**environment) as old:
        assert (await old.run(WORK)).ok
        before = (await old.run(LOOK)).output
        assert await snapshot.save(old, tmp_path / "work")
    async with open_sandbox(**environment) as new:
        assert not await snapshot.restore(tmp_path / "work", new)
        assert (await new.run(LOOK)).output == before
    assert "/opt/a b/-key regular file 600" in before


async def test_lost_processes_are_told_of_and_too_much_is_not_kept(open_sandbox, tmp_path):
    async with open_sandbox({"download_limit_mb": 1}) as sandbox:
        await sandbox.run("sleep 600 > /dev/null 2>&1 &")
        assert await snapshot.save(sandbox, tmp_path / "work")
        assert await snapshot.restore(tmp_path / "work", sandbox)
        await sandbox.run("head -c 3000000 /dev/urandom > /tmp/large")
        assert not await snapshot.save(sandbox, tmp_path / "work")


@pytest.mark.parametrize("system", ["bubblewrap"], indirect=True)
async def test_a_save_gives_running_work_little_extra_time(open_sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_LIMIT_IF_WORKING", 1 << 20)
    async with open_sandbox() as sandbox:
        await sandbox.run("head -c 3000000 /dev/urandom > /tmp/large")
        assert await snapshot.save(sandbox, tmp_path / "work")
        await sandbox.run("sleep 600 > /dev/null 2>&1 &")
        assert not await snapshot.save(sandbox, tmp_path / "work")


@pytest.mark.parametrize("system", ["docker-busybox"], indirect=True)
@pytest.mark.parametrize("work", ["touch /dev/shm/x", "echo '127.0.0.1 app.test' >> /etc/hosts"])
async def test_changes_to_what_the_engine_mounts_are_told_of(sandbox, work):
    assert not (await sandbox.list_file_changes()).has_other_state
    assert (await sandbox.run(work)).ok
    assert (await sandbox.list_file_changes()).has_other_state
