"""Real gRPC and WebSocket servers, and their real clients through a gateway.

python3 clients.py grpc|websocket GATEWAY BACKEND
"""

import asyncio
import sys

import grpc
import websockets

LARGE = bytes(range(256)) * 12_000


async def with_grpc(gateway, backend):
    async def echo(request, context):
        context.set_trailing_metadata([("tokens", "7")])
        return request

    async def count(request, context):
        for number in range(100):
            yield b"%d" % number

    async def talk(requests, context):
        async for request in requests:
            yield request.upper()

    async def fail(request, context):
        await context.abort(grpc.StatusCode.NOT_FOUND, "no such model")

    handlers = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Count": grpc.unary_stream_rpc_method_handler(count),
        "Talk": grpc.stream_stream_rpc_method_handler(talk),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    async with grpc.aio.insecure_channel(gateway) as channel:
        # It is held until the server is up.
        early = channel.unary_unary("/chat.Chat/Echo")(LARGE, timeout=60)
        await channel.channel_ready()
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("chat.Chat", handlers)])
        server.add_insecure_port(backend)
        await server.start()
        assert await early == LARGE
        assert (await early.trailing_metadata())["tokens"] == "7"

        async def collect():
            return [reply async for reply in channel.unary_stream("/chat.Chat/Count")(b"", timeout=60)]

        for replies in await asyncio.gather(*(collect() for _ in range(30))):
            assert replies == [b"%d" % number for number in range(100)]

        dialogue = channel.stream_stream("/chat.Chat/Talk")(timeout=60)
        for word in (b"one", b"two"):
            await dialogue.write(word)
            assert await dialogue.read() == word.upper()
        await dialogue.done_writing()
        assert await dialogue.code() == grpc.StatusCode.OK

        failing = channel.unary_unary("/chat.Chat/Fail")(b"", timeout=60)
        assert (await failing.code(), await failing.details()) == (grpc.StatusCode.NOT_FOUND, "no such model")
    await server.stop(None)


async def with_websockets(gateway, backend):
    async def echo(socket):
        async for message in socket:
            if message == "bye":
                await socket.close(4000, "done")
            else:
                await socket.send(message)

    async def converse():
        async with websockets.connect(f"ws://{gateway}/ws", subprotocols=["chat"], max_size=None) as socket:
            assert socket.subprotocol == "chat"
            for message in ("text", LARGE):
                await socket.send(message)
                assert await socket.recv() == message
            await (await socket.ping())
            await socket.send("bye")
            await socket.wait_closed()
            assert (socket.close_code, socket.close_reason) == (4000, "done")

    host, port = backend.split(":")
    async with websockets.serve(echo, host, int(port), subprotocols=["chat"], max_size=None):
        await asyncio.gather(*(converse() for _ in range(6)))


if __name__ == "__main__":
    protocol, *addresses = sys.argv[1:]
    asyncio.run({"grpc": with_grpc, "websocket": with_websockets}[protocol](*addresses))
