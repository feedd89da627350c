// Writes to workmem, reads a typed error, and follows the event stream, through a generated client.
import { randomUUID } from "node:crypto";
import { fromBinary } from "@bufbuild/protobuf";
import { ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { type ErrorInfo, ErrorInfoSchema } from "./gen/workmem/v1/error_pb.js";
import { EventKind } from "./gen/workmem/v1/event_pb.js";
import { WorkmemService } from "./gen/workmem/v1/service_pb.js";

const { WORKMEM_TARGET = "127.0.0.1:50051", WORKMEM_KEY } = process.env;
const transport = createGrpcTransport({
  baseUrl: `http://${WORKMEM_TARGET}`,
  defaultTimeoutMs: 30_000,
  interceptors: [
    (next) => (request) => {
      if (WORKMEM_KEY) request.header.set("authorization", `Bearer ${WORKMEM_KEY}`);
      return next(request);
    },
  ],
});
const client = createClient(WorkmemService, transport);
const conversationId = `typescript-${randomUUID()}`;

function errorInfo(error: unknown): ErrorInfo | undefined {
  // It travels under Google's name, so that standard clients can read it too.
  for (const detail of ConnectError.from(error).details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      return fromBinary(ErrorInfoSchema, detail.value);
    }
  }
  return undefined;
}

async function write(): Promise<void> {
  const { item } = await client.addItem({
    conversationId,
    requestId: randomUUID(), // Sending this request again would not store it twice.
    payload: { case: "content", value: "The code is 4417" },
    options: { importance: 0.9, lifetime: { case: "ttl", value: { seconds: 1n } } },
  });
  console.log(`wrote: ${item?.content}`);

  try {
    await client.addItem({
      conversationId,
      payload: { case: "content", value: "Too important" },
      options: { importance: 2 },
    });
  } catch (error) {
    const info = errorInfo(error);
    if (!info) throw error;
    console.log(`refused: ${info.reason} in ${info.metadata["field"]}`);
  }
}

const stop = new AbortController();
let subscribed = false;
// A timeout of 0 is none. To resume a stream that broke, pass the last response's `cursor`.
watching: for await (const { events } of client.watch({ conversationId }, { signal: stop.signal, timeoutMs: 0 })) {
  if (!subscribed) {
    // The first response says that the subscription has begun, so no later event can be missed.
    subscribed = true;
    await write();
  }
  for (const event of events) {
    console.log(`event: ${EventKind[event.kind]} ${event.item?.content ?? ""}`.trim());
    if (event.kind === EventKind.ITEM_EXPIRED) break watching;
  }
}
stop.abort();
