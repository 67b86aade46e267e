"""A new sandbox can be given the very files and shells that an agent left in its own."""

import asyncio
import random
import re
import shlex
from functools import partial
from math import ceil

import pytest

from evalkit.core.environment import Environment, Mount
from evalkit.core.errors import CannotResume, CannotSave
from evalkit.sandbox import archiver, snapshot, stamps
from evalkit.sandbox.docker.container import Container
from evalkit.sandbox.snapshot import Snapshots

pytestmark = pytest.mark.anyio
on_bubblewrap = pytest.mark.parametrize("system", ["bubblewrap"], indirect=True)
on_busybox = pytest.mark.parametrize("system", ["docker-busybox"], indirect=True)
with_either_tools = pytest.mark.parametrize(
    "system",
    [
        "docker-busybox",
        "bubblewrap",
        pytest.param("kubernetes-busybox", marks=pytest.mark.kubernetes),
    ],
    indirect=True,
)

MB = 1 << 20
WORK = f"""set -e
mkdir -p '/opt/a b/empty' && echo secret > '/opt/a b/-key' && chmod 600 '/opt/a b/-key'
chown 12:34 '/opt/a b/-key' 2>/dev/null || :
echo run > /app/tool && chmod 4755 /app/tool && ln /app/tool /app/hard && ln -s /etc /app/link
touch -d '2020-02-02 00:00:00' /app/tool
echo edited > /app/kept && rm /app/gone && echo 'extra:x:7:' >> /etc/group
[ ! -w /bin ] || rm /bin/gunzip
mv /app/folder /opt/moved && ln -s /opt/moved /app/folder
rm /app/file && mkdir /app/file && mkfifo /app/file/pipe && chmod 555 /app/file
mkdir "/opt/$(printf 'caf\\351')" && echo old > "/opt/$(printf 'caf\\351/\\377\\376')"
echo long > /opt/{"n" * 200} && ln /opt/{"n" * 200} /opt/z && ln -s {"t" * 200} /opt/far
echo shared > /dev/shm/.x && echo '127.0.0.1 app.test' >> /etc/hosts
if [ -w /etc/debian_version ]; then
  cp -p /etc/debian_version /tmp/like && tr 0-9 a-j < /tmp/like > /etc/debian_version
  touch -r /tmp/like /etc/debian_version && ln -s /bin/false /usr/local/bin/tar
fi
if command -v python3; then
  python3 -c 'import os; os.setxattr("/app/kept", "user.a", b"\\0\\n=")' || :
  truncate -s 5G /tmp/sparse && echo end >> /tmp/sparse
fi
"""
LOOK = """cd /; export LC_ALL=C
find opt app -type d -exec stat -c '%n %a %u:%g %y' {} + | sort
find opt app ! -type d -exec stat -c '%N %F %a %u:%g %s %h %y' {} + | sort
find opt app dev/shm -type f -exec md5sum {} + | sort
ls /bin/gunzip; cat /etc/group /etc/debian_version /given/kept; grep test /etc/hosts
python3 -c 'import os; print([os.getxattr("app/kept", it) for it in os.listxattr("app/kept")])'
[ ! -e tmp/sparse ] || { stat -c '%s %b' tmp/sparse; tail -c 4 tmp/sparse; }
"""
NAMES = ["a", "b", "-c", "d e", "line\nbreak", "é\\n*"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "snapshots"


@pytest.fixture
def environment(tmp_path):
    given = tmp_path / "given"
    (given / "folder").mkdir(parents=True)
    for name in ("kept", "gone", "file", "folder/inner"):
        (given / name).write_text("as given\n")
    return {"files": given, "workdir": "/app", "mounts": (Mount(given, "/given"),)}


async def do(sandbox, command):
    result = await sandbox.run(command)
    assert result.ok, result.output


async def look(sandbox):
    """Without GNU's tar the engine unpacks, and Podman rounds times up to a microsecond."""
    printed = (await sandbox.run(LOOK)).output
    is_on_podman = isinstance(sandbox, Container) and sandbox._engine.is_podman
    if is_on_podman and not await archiver.has_gnu_tar(sandbox):
        printed = re.sub(r"(?<=:\d\d\.)\d{9}", lambda it: str(ceil(int(it[0]) / 1000)), printed)
    return printed.splitlines()


async def restore(saved, sandbox, folder):
    await (await Snapshots.begin(sandbox, folder)).restore(saved)


def sizes(folder):
    return {file.name: file.stat().st_size for file in folder.glob("*")}


async def save_and_prune(series, folder):
    """The snapshot, and the bytes that it added."""
    before = sizes(folder)
    saved = await series.save()
    added = sum(size for name, size in sizes(folder).items() if name not in before)
    for name in sizes(folder).keys() - set(saved.files):
        (folder / name).unlink()
    return saved, added


async def test_every_kind_of_change_comes_back(open_sandbox, environment, folder):
    async with open_sandbox(**environment) as old:
        series = await Snapshots.begin(old, folder)
        assert await series.obstacle() == ""
        await do(old, WORK)
        before, saved = await look(old), await series.save()
    async with open_sandbox(**environment) as new:
        await restore(saved, new, folder)
        assert await look(new) == before
    assert not saved.has_lost_state
    assert "127.0.0.1 app.test" in before


async def test_containers_that_share_a_first_listing_each_find_their_own_changes(
    start_backend, base_image, environment
):
    backend = await start_backend(backend="docker", default_image=base_image)
    opening = partial(backend.open, Environment(**environment), print)
    async with opening() as first, opening() as second:
        assert first.first_listing is second.first_listing
        await first.note_files()
        await do(first, "rm /etc/issue; touch /opt/first")
        await second.note_files()
        await do(second, "rm /app/gone /bin/gunzip; touch /opt/second")
        own, other = await second.list_file_changes(), await first.list_file_changes()
        gunzip = (await second.run("echo $(cd /bin; pwd -P)/gunzip")).output.strip()
    assert (own.added, own.removed) == (["/opt/second"], ["/app/gone", gunzip])
    assert (other.added, other.removed) == (["/opt/first"], ["/etc/issue"])
    assert {*own.modified} - {*other.modified} <= {"/bin", "/usr", "/usr/bin"}


def random_command(chance):
    def path():
        return shlex.quote("/".join(["/app", *chance.choices(NAMES[:3], k=chance.randrange(2))]))

    def file():
        return f"{path()}/{shlex.quote(chance.choice([*NAMES, 'kept', 'folder']))}"

    one, other, number = file(), file(), chance.randrange(1000, 9999)
    return chance.choice(
        [
            f"echo {number} > {one}",
            f"echo {number} > {one}",
            f"seq {number} >> {one}",
            f"rm -f {one}; mkdir -p {one}",
            f"mkdir -p {path()}",
            f"rm -rf {one}",
            f"rm -rf {one}; ln -s /opt/{number} {one}",
            f"rm -rf {one}; echo {number} > {one}",
            f"ln {one} {other}",
            f"ln {one} {other}",
            f"mv {one} {other}",
            f"mv {one} /opt/swap && {{ mv {other} {one}; mv /opt/swap {other}; }}",
            f"chmod 7{number % 8}5 {one}",
            f"touch -r /opt {one}; echo {number} > {other}; touch -r /opt {other}",
        ]
    )


async def test_random_work_survives_snapshots_and_restores(
    open_sandbox, environment, folder, system
):
    chance, saved, expected = random.Random(str(sorted(system.items()))), None, None
    for rounds in (2, 2, 0):
        async with open_sandbox(**environment) as sandbox:
            series = await Snapshots.begin(sandbox, folder)
            if saved:
                await series.restore(saved)
                assert await look(sandbox) == expected
            for _ in range(rounds):
                commands = [random_command(chance) for _ in range(60)]
                await sandbox.run("\n".join(["mkdir -p /opt", *commands]))
                saved, _ = await save_and_prune(series, folder)
            expected = await look(sandbox)
    assert len(expected) > 30


@with_either_tools
async def test_unchanged_work_is_stored_once_though_moved_or_restored(open_sandbox, folder):
    async with open_sandbox() as old:
        series = await Snapshots.begin(old, folder)
        await do(old, f"mkdir /tmp/a && head -c {3 * MB} /dev/urandom > /tmp/a/large")
        assert (await save_and_prune(series, folder))[1] > 3 * MB
        await do(old, "mv /tmp/a /tmp/b")
        saved, added = await save_and_prune(series, folder)
        assert added < MB / 10
    async with open_sandbox() as new:
        series = await Snapshots.begin(new, folder)
        await series.restore(saved)
        assert (await save_and_prune(series, folder))[1] < MB / 10
        await do(new, "rm /tmp/b/large")
        await save_and_prune(series, folder)
        assert sum(sizes(folder).values()) < MB / 10


@on_bubblewrap
async def test_a_growing_log_leaves_few_dead_bytes_and_few_files(open_sandbox, folder):
    async with open_sandbox() as old:
        series = await Snapshots.begin(old, folder)
        await do(old, f"mkdir /opt; head -c {4 * MB} /dev/urandom > large; seq 99999 > log")
        await series.save()
        for step in range(20):
            await do(old, f"echo {step} > {step}" + "; echo more >> log" * (step < 5))
            saved, added = await save_and_prune(series, folder)
            assert added < MB
            assert sum(sizes(folder).values()) < 6 * MB
        assert len(saved.files) < 20
        before = await look(old)
    async with open_sandbox() as new:
        await restore(saved, new, folder)
        assert await look(new) == before


@on_bubblewrap
async def test_stamps_of_whole_seconds_miss_no_write(open_sandbox, folder, monkeypatch):
    parse = stamps.parse

    def coarsely(*arguments):
        found = parse(*arguments).items()
        return {path: it._replace(mtime_ns=0, ctime_ns=0) for path, it in found}

    monkeypatch.setattr(stamps, "parse", coarsely)
    async with open_sandbox() as old:
        series = await Snapshots.begin(old, folder)
        await do(old, f"head -c {2 * MB} /dev/urandom > large")
        await series.save()
        for number in range(3):
            await do(old, f"echo {number} > small")
            saved, added = await save_and_prune(series, folder)
            assert added < MB
    async with open_sandbox() as new:
        await restore(saved, new, folder)
        assert (await new.run("cat small")).output == "2\n"


@on_bubblewrap
async def test_a_save_that_fails_or_is_cancelled_leaves_nothing(open_sandbox, folder, monkeypatch):
    monkeypatch.setattr(snapshot, "_LIMIT_IF_WORKING", MB)
    async with open_sandbox({"download_limit_mb": 40}) as sandbox:
        series = await Snapshots.begin(sandbox, folder)
        await do(sandbox, f"head -c {2 * MB} /dev/zero > first")
        await series.save(is_brief=True)
        await do(sandbox, "sleep 600 > /dev/null 2>&1 &")
        await series.save(is_brief=True)
        before = sizes(folder)
        await do(sandbox, f"head -c {30 * MB} /dev/zero > second")
        with pytest.raises(CannotSave, match="limit of 1 MB"):
            await series.save(is_brief=True)
        saving = asyncio.create_task(series.save())
        while sizes(folder) == before and not saving.done():
            await asyncio.sleep(0)
        saving.cancel()
        with pytest.raises(asyncio.CancelledError):
            await saving
        await do(sandbox, f"head -c {9 * MB} /dev/zero > third")
        with pytest.raises(CannotSave, match="limit of 40 MB"):
            await series.save()
        assert sizes(folder) == before
        await do(sandbox, "rm second")
        await series.save()


@on_bubblewrap
async def test_damaged_files_are_refused(sandbox, folder):
    await do(sandbox, "seq 99999 > numbers")
    saved = await Snapshots(sandbox, folder).save()
    for file in map(folder.joinpath, saved.files):
        whole = file.read_bytes()
        middle = len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for content in (whole[:middle], flipped, None):
            file.write_bytes(content) if content else file.unlink()
            with pytest.raises(CannotResume, match=file.name):
                await Snapshots(sandbox, folder).restore(saved)
        file.write_bytes(whole)


@with_either_tools
async def test_a_program_is_waited_for_only_while_it_works(sandbox, folder):
    series = await Snapshots.begin(sandbox, folder)
    program = "until [ -e /tmp/go ]; do :; done; echo > /tmp/session; exec sleep 600"
    await do(sandbox, f"({program}) > /dev/null 2>&1 &")
    await series.note_own_processes()
    await series.let_own_processes_rest(0.1)  # It gives up.
    resting = asyncio.create_task(series.let_own_processes_rest(600))
    await asyncio.sleep(0.3)
    assert not resting.done()
    await do(sandbox, "touch /tmp/go; (while :; do :; done) > /dev/null 2>&1 &")
    await asyncio.wait_for(resting, 60)  # That loop is the agent's, not the program's.
    await do(sandbox, "[ -e /tmp/session ]")


@with_either_tools
async def test_only_the_agents_processes_are_lost_state_and_can_be_frozen(sandbox, folder):
    series = await Snapshots.begin(sandbox, folder)
    await do(sandbox, "sleep 600 > /dev/null 2>&1 &")
    await series.note_own_processes()
    assert not (await series.save()).has_lost_state
    shell = sandbox.shell()
    await shell.run("(while :; do echo >> /tmp/count; done) > /dev/null 2>&1 &", None)
    waiting = asyncio.create_task(shell.run("touch /tmp/begun; sleep 600", None))
    await do(sandbox, "until [ -e /tmp/begun ]; do sleep 0.01; done")
    await series.freeze()
    assert (await series.save()).has_lost_state
    waiting.cancel()
    await asyncio.wait([waiting])
    await sandbox.settle()
    counts = await sandbox.administer("wc -l /tmp/count; sleep 0.1; wc -l /tmp/count")
    first, second = counts.output.splitlines()
    assert first == second


@with_either_tools
async def test_open_shells_come_back_without_what_they_were_given(open_sandbox, folder):
    setting = """cd /tmp; export NEW='it'\\''s
$two "lines"'; plain=1; unset DROPPED; PATH=$PATH:/more
[ -z "$BASH" ] || eval 'f() { echo hi; }'"""
    showing = """pwd; sh -c 'echo "$NEW"'; echo $earlier$plain ${DROPPED-none} $PATH; f 2>&-"""
    async with open_sandbox() as old:
        snapshots = await Snapshots.begin(old, folder)
        first = old.shell(variables={"KEY": "old-secret", "DROPPED": "x"})
        closed, second = old.shell(), old.shell()
        await first.run("earlier=0", None)
        await first.run("exit", None)
        await first.run(setting, None)
        await closed.run("cd /etc", None)
        closed.close()
        await second.run("cd /logs", None)
        before = (await first.run(showing, None)).output
        saved = await snapshots.save()
        assert b"old-secret" not in b"".join(old.describe_shells())
    async with open_sandbox() as new:
        await restore(saved, new, folder)
        assert (await new.run("pwd")).output == "/app\n"
        first = new.shell(variables={"KEY": "new-secret", "DROPPED": "x"})
        assert (await first.run(showing, None)).output == before
        assert (await first.run("echo $KEY", None)).output == "new-secret\n"
        assert (await new.shell().run("pwd", None)).output == "/logs\n"
        assert b"/more" in new.describe_shells()[0]
    assert before.startswith('/tmp\nit\'s\n$two "lines"\n01 none ')


@on_busybox
@pytest.mark.parametrize(
    ("line", "obstacle", "has_lost_state"),
    [
        ('ENTRYPOINT ["sh", "-c", "sleep 0.3; exec \\"$@\\"", "sh"]', "", False),
        ('ENTRYPOINT ["sh", "-c", "sleep 600 & \\"$@\\"", "sh"]', "ENTRYPOINT", True),
    ],
)
async def test_services_are_an_obstacle_and_volumes_come_back(
    open_sandbox, tiny_image, tmp_path, folder, line, obstacle, has_lost_state
):
    (build := tmp_path / "build").mkdir()
    (build / "Dockerfile").write_text(f"FROM {tiny_image}\nVOLUME /opt\n{line}\n")
    async with open_sandbox(build=build) as old:
        series = await Snapshots.begin(old, folder)
        found = await series.obstacle()
        assert obstacle in found if obstacle else not found
        await do(old, "echo row > /opt/table; chown 5 /opt")
        before, saved = await look(old), await series.save()
    assert saved.has_lost_state == has_lost_state
    async with open_sandbox(build=build) as new:
        await restore(saved, new, folder)
        assert await look(new) == before


@pytest.mark.parametrize("system", ["docker"], indirect=True)
async def test_an_image_without_tar_says_so(sandbox, folder):
    await do(sandbox, "rm $(command -v tar)")
    series = await Snapshots.begin(sandbox, folder)
    assert await series.obstacle() == "the image has no tar"
    with pytest.raises(CannotSave, match="the image has no tar"):
        await series.save()
    assert not sizes(folder)


@pytest.mark.parametrize("system", ["docker"], indirect=True)
async def test_a_listing_that_breaks_off_is_not_taken_for_removals(sandbox, folder):
    series = await Snapshots.begin(sandbox, folder)
    await do(sandbox, "mv /usr/bin/find /usr/bin/real-find")
    for ending in ("kill -9 $$", "echo 'find: out of memory' >&2; exit 1"):
        script = f'#!/bin/sh\nreal-find "$@" | head -z -n 9; {ending}\n'
        await do(sandbox, f"echo {shlex.quote(script)} > /usr/bin/find; chmod +x /usr/bin/find")
        with pytest.raises(CannotSave, match="cannot be listed"):
            await series.save()
