"""Serve a SavedModel over HTTP from a TensorFlow worker, with the standard library alone.

    python examples/web_service.py
    python examples/web_service.py export/ --worker 10.0.0.5:2222 --port 8080
    curl localhost:8080/serving_default -d '{"x": [1, 2, 3]}'

With no model, it makes a small one, sends itself a few requests and exits.
"""

import argparse
import asyncio
import contextlib
import json
import tempfile
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

import tfclient
from tfclient import errors, proto
from tfclient.testing import LocalCluster

HOST = "127.0.0.1"
MAX_BODY_BYTES = 16 << 20
SECONDS = 30


async def answer(model, method, path, body):
    """GET lists the signatures, and POST /name calls one with a JSON object of inputs."""
    if method == "GET":
        return HTTPStatus.OK, {name: repr(each) for name, each in model.signatures.items()}
    try:
        signature = model.signatures[unquote(path[1:]) or "serving_default"]
        outputs = await signature(json.loads(body), timeout=SECONDS)
    except errors.NotFound as error:
        return HTTPStatus.NOT_FOUND, {"error": error.message}
    except (ValueError, RecursionError) as error:  # Bad JSON, or tfclient's InvalidArgument.
        return HTTPStatus.BAD_REQUEST, {"error": str(error)}
    except tfclient.Error as error:
        return HTTPStatus.BAD_GATEWAY, {"error": error.message}
    return HTTPStatus.OK, {name: value.tolist() for name, value in outputs.items()}


async def read_request(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    method, path, _ = first.split()
    headers = dict(line.lower().split(":", 1) for line in lines if line)
    if (length := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
        raise ValueError(f"the body is over {MAX_BODY_BYTES} bytes")
    return method, path, await reader.readexactly(length)


def as_text(value):
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


async def handle(model, reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        try:
            request = await asyncio.wait_for(read_request(reader), SECONDS)
        except (ValueError, asyncio.LimitOverrunError) as error:
            status, reply = HTTPStatus.BAD_REQUEST, {"error": f"bad request: {error}"}
        else:
            status, reply = await answer(model, *request)
        head = f"HTTP/1.0 {status} {status.phrase}\r\nContent-Type: application/json\r\n\r\n"
        writer.write(f"{head}{json.dumps(reply, default=as_text)}\n".encode())
        await writer.drain()


def write_small_model(folder):
    """Write a SavedModel that converts Celsius to Fahrenheit. Yours comes from `model.export`."""
    graph = tfclient.GraphBuilder()
    x = graph.placeholder("x", "float32", [None])
    y = graph.op("AddV2", graph.op("Mul", x, 1.8), 32.0, name="y")
    signature = proto.SignatureDef(
        inputs={"celsius": proto.TensorInfo(name="x:0", dtype=x.dtype)},
        outputs={"fahrenheit": proto.TensorInfo(name="y:0", dtype=y.dtype)},
    )
    meta_graph = proto.MetaGraphDef(
        graph_def=proto.GraphDef.parse(graph.SerializeToString()),
        signature_def={"serving_default": signature},
    )
    Path(folder, "saved_model.pb").write_bytes(bytes(proto.SavedModel(meta_graphs=[meta_graph])))
    return folder


async def post(port, path, inputs):
    body = json.dumps(inputs)
    reader, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer):
        writer.write(f"POST {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        status, *_, reply = (await reader.read()).decode().splitlines()
    return f"POST {path} {body}\n  {status}: {reply}"


async def main(arguments):
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        address = arguments.worker or (await enter(LocalCluster(workers=1))).address()
        worker = await enter(tfclient.connect(address))
        path = arguments.model or write_small_model(
            stack.enter_context(tempfile.TemporaryDirectory())
        )
        model = await enter(worker.load_saved_model(path))
        server = await enter(
            await asyncio.start_server(partial(handle, model), HOST, arguments.port)
        )
        port = server.sockets[0].getsockname()[1]
        print(f"Serving {list(model.signatures)} on http://{HOST}:{port}", flush=True)
        if arguments.model:
            await server.serve_forever()
        answers = await asyncio.gather(
            post(port, "/serving_default", {"celsius": [0, 100]}),
            post(port, "/serving_default", {"celsius": [-40]}),
            post(port, "/serving_default", {"kelvin": [300]}),
            post(port, "/classify", {}),
        )
        print(*answers, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a SavedModel over HTTP, on loopback.")
    parser.add_argument("model", nargs="?", help="a SavedModel's folder")
    parser.add_argument("--worker", help="host:port; by default a local worker is started")
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    try:
        asyncio.run(main(parser.parse_args()))
    except tfclient.Error as error:
        parser.exit(1, f"{error}\n")
    except KeyboardInterrupt:
        pass
