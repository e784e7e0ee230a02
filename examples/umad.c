/*
 * libibumad.dll from C: the first two adapters of a machine exchange vendor MADs.
 *
 *     umad [hold]
 *
 * With `hold`, it waits for a MAD until it is killed.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <umad.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { VENDOR_CLASS = 0x30, GET = 0x01, SEND = 0x03, GET_RESPONSE = 0x81 };
enum { METHOD_AT = 3, TID_AT = 15, RMPP_AT = 24, OUI_AT = 37, DATA_AT = 40, MAD_SIZE = 256 };
enum { PATIENCE_MS = 30000, FAILED_SEND = 138 };

static uint8_t oui[3] = {0x00, 0x14, 0x05};

/* An open port with one registration. */
typedef struct {
    int port, id, lid;
} Agent;

/* A buffer, and the length of the MAD in it. */
typedef struct {
    void *umad;
    uint8_t *mad;
    int length;
} Message;

static void check(int holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: not %s\n", line, condition);
        exit(1);
    }
}

static Agent open_agent(const char *adapter, long *methods) {
    umad_port_t port;
    CHECK(umad_get_port(adapter, UMAD_ANY_PORT, &port) == 0);
    Agent agent = {.port = umad_open_port(adapter, port.portnum), .lid = (int)port.base_lid};
    CHECK(agent.port >= 0);
    agent.id = umad_register_oui(agent.port, VENDOR_CLASS, 1, oui, methods);
    CHECK(agent.id >= 0);
    umad_release_port(&port);
    return agent;
}

static Message new_message(int length) {
    void *umad = umad_alloc(1, umad_size() + length);
    CHECK(umad != NULL);
    return (Message){umad, umad_get_mad(umad), length};
}

static Message new_request(Agent to, uint8_t method, int length) {
    static uint8_t last_tid;
    Message request = new_message(length);
    umad_set_addr(request.umad, to.lid, 1, 0, (int)0x80010000);
    memcpy(request.mad, (uint8_t[]){1, VENDOR_CLASS, 1, method}, 4);
    memcpy(request.mad + OUI_AT, oui, sizeof oui);
    request.mad[TID_AT] = ++last_tid;
    for (int at = DATA_AT; at < length; at++)
        request.mad[at] = (uint8_t)(at % 251);
    return request;
}

static int same_data(Message a, Message b) {
    return a.length == b.length && !memcmp(a.mad + DATA_AT, b.mad + DATA_AT, a.length - DATA_AT);
}

static void send_message(Agent agent, Message message, int timeout_ms) {
    CHECK(umad_send(agent.port, agent.id, message.umad, message.length, timeout_ms, 0) == 0);
}

/* A buffer that is too short gives the length needed, and leaves the message first. */
static Message receive_message(Agent agent) {
    Message message = new_message(MAD_SIZE);
    int result = umad_recv(agent.port, message.umad, &message.length, PATIENCE_MS);
    if (result == -ENOSPC) {
        umad_free(message.umad);
        message = new_message(message.length);
        result = umad_recv(agent.port, message.umad, &message.length, 0);
    }
    CHECK(result == agent.id);
    return message;
}

static void round_trip(Agent client, Agent server) {
    Message get = new_request(server, GET, MAD_SIZE);
    send_message(client, get, PATIENCE_MS);

    /* A received message is already addressed to its sender. */
    CHECK(umad_poll(server.port, PATIENCE_MS) == 0);
    Message reply = receive_message(server);
    reply.mad[METHOD_AT] = GET_RESPONSE;
    send_message(server, reply, 0);

    Message response = receive_message(client);
    CHECK(umad_status(response.umad) == 0 && response.mad[METHOD_AT] == GET_RESPONSE);
    CHECK(same_data(get, response));
    puts("round trip");
    umad_free(get.umad);
    umad_free(reply.umad);
    umad_free(response.umad);
}

/* A wait that expires cancels its own read. A request that nobody answers comes back. */
static void timeouts(Agent client, Agent server) {
    Message get = new_request(client, GET, MAD_SIZE), nothing = new_message(MAD_SIZE);
    CHECK(umad_poll(server.port, 10) == -ETIMEDOUT);
    CHECK(umad_recv(server.port, nothing.umad, &nothing.length, 10) == -EWOULDBLOCK);

    send_message(server, get, 10);
    Message failure = receive_message(server);
    CHECK(umad_status(failure.umad) == FAILED_SEND && failure.mad[TID_AT] == get.mad[TID_AT]);
    puts("timeouts");
    umad_free(get.umad);
    umad_free(nothing.umad);
    umad_free(failure.umad);
}

/* With RMPP's Active flag set, one send is one receive, whatever the size. */
static void large_message(Agent client, Agent server) {
    Message sent = new_request(server, SEND, DATA_AT + (1 << 20));
    memset(sent.mad + RMPP_AT, 1, 3); /* version, type DATA, Active */
    send_message(client, sent, 0);
    Message received = receive_message(server);
    CHECK(same_data(sent, received));
    printf("RMPP message of %d bytes, after a short read\n", received.length - DATA_AT);
    umad_free(sent.umad);
    umad_free(received.umad);
}

int main(int argc, char **argv) {
    char adapters[2][UMAD_CA_NAME_LEN];
    CHECK(umad_init() == 0 && umad_get_cas_names(adapters, 2) == 2);
    Agent client = open_agent(adapters[0], NULL);
    Agent server = open_agent(adapters[1], (long[4]){1 << GET | 1 << SEND});
    if (argc == 2 && strcmp(argv[1], "hold") == 0) {
        puts("holding");
        fflush(stdout);
        return umad_poll(server.port, -1);
    }

    round_trip(client, server);
    timeouts(client, server);
    large_message(client, server);

    CHECK(umad_unregister(server.port, server.id) == 0 && umad_close_port(server.port) == 0);
    CHECK(umad_close_port(client.port) == 0);
    return umad_done();
}
