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


async def replies(reader, on_draining=None):
    frames = [np.empty((0, 23), np.float32)]
    while (rows := struct.unpack("<i", await reader.readexactly(4))[0]) != -1:
        if rows == -2:
            on_draining()
        else:
            frames.append(np.frombuffer(await reader.readexactly(rows * 23 * 4), "<f4").reshape(rows, 23))
    return np.concatenate(frames), (await reader.read()).decode()


async def dial(address, key, speaker=None):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(f"{key} {speaker or key}\n".encode())
    return reader, writer


def start(live, store):
    """The server's task, its address, and the event that drains it."""
    [example], names = [block for block in blocks("servers.md", "python") if "asyncio" in block], {}
    exec(example, names)
    listener, draining = socket.create_server(("127.0.0.1", 0)), asyncio.Event()
    return asyncio.create_task(names["serve"](live, listener, store, draining)), listener.getsockname(), draining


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
    steady, stalling, dropping = [await dial(address, f"call-{n}") for n in range(3)]
    await until(lambda: len(live) == 3)
    reader, writer = await dial(address, "one-too-many")
    assert "3 streams are open" in (await replies(reader))[1]
    writer.close()
    stalled = asyncio.create_task(talk(stalling, CALLS[0], hang_up=False))
    talking = asyncio.create_task(talk(steady, CALLS[1]))

    dropping[1].write(CALLS[2].tobytes())
    await dropping[0].readexactly(4)
    dropping[1].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    dropping[1].transport.abort()
    await until(lambda: "call-2" not in live)

    assert await talk(await dial(address, "call-3"), CALLS[3]) == await talking == ""
    assert await stalled == "it was idle for 2 s"
    assert len(live) == 0


def test_callers_join_stall_and_drop_without_disturbing_each_other(caplog):
    async def main():
        live = PIPELINE.multiplexer(max_streams=3, idle_seconds=2)
        server, address, _ = start(live, {})
        await asyncio.wait_for(callers(live, address), 60)
        assert not server.done()

    asyncio.run(main())
    assert not caplog.records


def test_an_upload_of_more_than_the_backlog_is_slowed_down_and_not_dropped():
    async def main():
        server, address, _ = start(PIPELINE.multiplexer(max_backlog=150_000), {})
        assert await talk(await dial(address, "upload"), np.resize(CALLS, 400_000)) == ""
        assert not server.done()

    asyncio.run(asyncio.wait_for(main(), 60))


async def leg(address, key, speaker, packets, may_finish):
    """Send packets until there are none, or until the server asks the caller to leave."""
    (reader, writer), asked = await dial(address, key, speaker), asyncio.Event()
    receiving = asyncio.create_task(replies(reader, asked.set))
    while not asked.is_set() and (packets or not may_finish):
        writer.write(packets.pop(0).tobytes() if packets else b"")
        await asyncio.sleep(0.002)
    writer.write_eof()
    result = await receiving
    writer.close()
    return result


def test_a_server_drains_into_another_under_traffic_and_no_bit_changes(caplog):
    async def caller(number, first, second):
        earlier, _ = await leg(first, f"earlier-{number}", f"s{number}", [CALLS[number - 1]], True)
        packets = np.array_split(CALLS[number], 300)
        head, ending = await leg(first, f"call-{number}", f"s{number}", packets, False)
        assert ending == "moved"
        tail, ending = await leg(second, f"call-{number}", f"s{number}", packets, True)
        assert ending == "" and len(tail)
        later, _ = await leg(second, f"later-{number}", f"s{number}", [CALLS[number - 2]], True)
        audio = [g711_table("ulaw")[CALLS[number + shift]] for shift in (-1, 0, -2)]
        for found, expected in zip([earlier, np.r_[head, tail], later], PIPELINE(audio, speakers=[1] * 3), strict=True):
            assert_same(found, expected, "reference")

    async def main():
        store, old, new = {}, PIPELINE.multiplexer(max_speakers=4), PIPELINE.multiplexer(max_speakers=4)
        (server, first, draining), (_, second, _) = start(old, store), start(new, store)
        talking = asyncio.gather(*(caller(number, first, second) for number in range(4)))
        await until(lambda: all(f"call-{number}" in old for number in range(4)))
        await asyncio.sleep(0.15)
        draining.set()
        await asyncio.gather(talking, server)
        assert len(old) == len(new) == 0

    asyncio.run(asyncio.wait_for(main(), 60))
    assert not caplog.records
