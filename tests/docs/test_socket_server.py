"""The server of docs/servers.md, on the loopback address."""

import asyncio
import socket
import struct

import numpy as np
from examples import blocks
from pipelines import build
from signals import assert_same

from featpipe.io.audio.samples import g711_table

PIPELINE = build("fbank --sample-frequency=8000 --dither=0 cmvn-online")
CALLS = np.random.default_rng(0).integers(256, size=(4, 4000), dtype=np.uint8)


async def replies(reader):
    frames = [np.empty((0, 23), np.float32)]
    while (rows := struct.unpack("<i", await reader.readexactly(4))[0]) >= 0:
        frames.append(np.frombuffer(await reader.readexactly(rows * 23 * 4), "<f4").reshape(rows, 23))
    return np.concatenate(frames), (await reader.read()).decode()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def talk(connection, audio, *, hang_up=True):
    reader, writer = connection
    for packet in np.array_split(audio, 7):
        writer.write(packet.tobytes())
        await asyncio.sleep(0.005)
    if hang_up:
        writer.write_eof()
    frames, error = await replies(reader)
    writer.close()
    assert_same(frames, PIPELINE(g711_table("ulaw")[audio]), "reference")
    return error


async def callers(live, address):
    steady, stalling, dropping = [await asyncio.open_connection(*address) for _ in range(3)]
    await until(lambda: len(live) == 3)
    reader, writer = await asyncio.open_connection(*address)
    assert "3 streams are open" in (await replies(reader))[1]
    writer.close()
    stalled = asyncio.create_task(talk(stalling, CALLS[0], hang_up=False))
    talking = asyncio.create_task(talk(steady, CALLS[1]))

    dropping[1].write(CALLS[2].tobytes())
    await dropping[0].readexactly(4)
    dropping[1].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    dropping[1].transport.abort()
    await until(lambda: "call-2" not in live)

    assert await talk(await asyncio.open_connection(*address), CALLS[3]) == await talking == ""
    assert await stalled == "it was idle for 2 s"
    assert len(live) == 0


def test_callers_join_stall_and_drop_without_disturbing_each_other(caplog):
    [example], names = [block for block in blocks("servers.md", "python") if "asyncio" in block], {}
    exec(example, names)

    async def main():
        live, listener = PIPELINE.multiplexer(max_streams=3, idle_seconds=2), socket.create_server(("127.0.0.1", 0))
        server = asyncio.create_task(names["serve"](live, listener))
        await asyncio.wait_for(callers(live, listener.getsockname()), 60)
        assert not server.done()

    asyncio.run(main())
    assert not caplog.records
