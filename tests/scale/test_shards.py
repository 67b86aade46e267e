from tests.support.cli import right
from tests.support.nights import night, wrong_on
from tests.support.showcase import showcase


def test_merged_shards_equal_one_run_and_a_missing_one_is_reported(cli, serve):
    cli.sums(20), cli.sums(1, "one")
    server, options = serve(wrong_on(range(7))), {"suite": "."}
    whole = night(cli, serve(wrong_on(range(7))), "whole", "-k", 2, **options).rows
    for shard in (1, 2, 3):
        part = night(cli, server, f"s{shard}", "-k", 2, "--shard", f"{shard}/3", **options)
        assert part.rows["sums"]["graded"] in (12, 14)
    assert len(server.requests) == 42
    assert "is partial" in cli("table", "s1").out
    assert "Missing shards: 2/3." in cli("merge", "s1", "s3", "-o", "most", status=3).err
    merged = cli("merge", "most", "s2", "s3", "-o", "all", "--json").rows
    for key in ("score", "ci95", "graded", "deviations"):
        assert [row[key] for row in merged.values()] == [row[key] for row in whole.values()]
    assert merged["sums"]["usage"]["model"]["calls"] == 40
    assert night(cli, server, "all", "-k", 2, **options).rows["sums"]["reused"] == 40
    assert "in use" in cli("merge", "s1", "s2", "-o", "all", status=2).err


def test_shards_with_other_settings_are_refused(cli, serve):
    cli.sums()
    night(cli, server := serve(right), "first", "--shard", "1/2")
    cases = {"top_p": ("--top-p", 0.5), "shards": ("--shard", "2/3"), "choice": ("--limit", 4)}
    for named, options in cases.items():
        night(cli, server, "other" + named[0], "--shard", "2/2", *options)
        assert named in cli("merge", "first", "other" + named[0], "-o", "all", status=2).err
    for key, value in {"lower_is_better": True, "ungraded": "excluded"}.items():
        cli.sums(**{key: value})
        night(cli, server, changed := f"by-{len(key)}", "--shard", "2/2")
        assert key in cli("merge", "first", changed, "-o", "all", status=2).err
    assert not (cli.folder / "all").exists()
    night(cli, server, "none", "--shard", "0/2", status=2)


def test_a_shard_with_no_task_is_complete(cli, serve):
    cli.sums(1)
    url = serve(right).url
    for shard in (1, 2):
        cli("run", "--suite", "sums.yaml", "--base-url", url, "--shard", f"{shard}/2", "-o", shard)
    assert cli("merge", 1, 2, "-o", "all", "--json").row["score"] == 100


def test_transcripts_and_images_come_along(cli, serve):
    showcase(cli, serve, "run")
    cli("merge", "run", "-o", "copy")
    assert cli("show", "copy", "t1").out == cli("show", "run", "t1").out.replace("run/", "copy/")
