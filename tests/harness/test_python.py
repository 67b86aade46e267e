"""The `python` tool, with a real kernel in Docker."""

from tests.support.docker import SANDBOX
from tests.support.server import Call, Refusal, Reply
from tests.support.vision import images_in, picture


def run(cli, serve, *cells, timeout=300, refuses=lambda asked: False):
    def model(asked):
        if refuses(asked):
            return Refusal(400, "images are not allowed in tool messages")
        if asked.turn == len(cells):
            return "Answer: 1"
        cell = cells[asked.turn]
        return Reply(calls=[cell if isinstance(cell, Call) else Call("python", {"code": cell})])

    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    cli.write("photo.png", picture("blue", (200, 100)))
    tools = [{"type": "python", "timeout": timeout, "output_limit": 2000}, "view_image"]
    row = cli.sums(1, harness="tool-loop", tools=tools, files={"./": "photo.png"})
    server = serve(model)
    assert cli.run(row, server).row["score"] == 100
    return server.requests


def test_a_crop_reaches_the_next_request(cli, serve, base_image):
    crop = "from PIL import Image; display(Image.open('photo.png').crop((0, 0, 30, 20)))"
    plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
    views = [Call("view_image", {"path": path}) for path in ("photo.png", "/etc/passwd", "none")]
    requests = run(cli, serve, crop, plot, *views)
    [cropped], [plotted], [viewed] = (images_in(asked.messages[-1]) for asked in requests[1:4])
    assert (cropped.size, cropped.getpixel((0, 0))) == ((30, 20), (0, 0, 255))
    assert plotted.width > 300 and viewed.size == (200, 100)
    assert [result[:6] for result in requests[-1].results[3:]] == ["Error:", "Error:"]
    assert "photo.png" in requests[0].tools["python"]["description"]


def test_the_kernel_keeps_its_state_and_survives_loops_and_crashes(cli, serve, base_image):
    expected = {
        "x = 41; print('set')": "set",
        "1 / 0": "ZeroDivisionError",
        "input()": "StdinNotImplementedError",
        "while True: pass": "[Interrupted after 8 seconds.]",
        "!echo from a shell": "from a shell",
        "print('a' * 10**7)": "characters cut",
        "x + 1": "42",
        "import os; os.abort()": "has been restarted",
        "x": "NameError",
        "import os; os.kill(os.getppid(), 9); os.abort()": "has been restarted",
        "from PIL import Image; Image.new('L', (5, 5))": "images follow in the next user message",
    }

    def refuses(asked):
        return any(images_in(message) for message in asked.messages if message["role"] == "tool")

    last = run(cli, serve, *expected, timeout=8, refuses=refuses)[-1]
    for result, words in zip(last.results, expected.values(), strict=True):
        assert words in result and len(result) < 2100
    assert [image.size for image in images_in(last.messages[-1])] == [(5, 5)]
