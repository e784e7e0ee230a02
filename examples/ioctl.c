/*
 * The driver's protocol from plain Win32: two adapters of one machine exchange vendor MADs.
 *
 *     ioctl CLIENT_GUID SERVER_GUID SERVER_LID [hold]
 *
 * `winmadctl list` gives the arguments. With `hold`, it leaves reads pending until it is killed.
 */
#include <windows.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wm_ioctl.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { VENDOR_CLASS = 0x30, GET = 0x01, SEND = 0x03, GET_RESPONSE = 0x81 };
enum { METHOD_AT = 3, TID_AT = 15, RMPP_AT = 24, DATA_AT = 40, MAD_SIZE = 256 };
#define NT_MORE_ENTRIES 0x105
#define NT_CANCELLED 0xC0000120

/* A handle with one registration. */
typedef struct {
    HANDLE file;
    UINT64 id;
} Agent;

static void check(BOOL holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: not %s (last error %lu)\n", line, condition, GetLastError());
        exit(1);
    }
}

/* The driver pends every request, even one that it has finished at once. */
static void started(BOOL result) {
    CHECK(result || GetLastError() == ERROR_IO_PENDING);
}

static OVERLAPPED with_event(void) {
    OVERLAPPED request = {.hEvent = CreateEventW(NULL, TRUE, FALSE, NULL)};
    CHECK(request.hEvent != NULL);
    return request;
}

/* Waits, and returns the driver's own status. InternalHigh is then the byte count. */
static ULONG finish(OVERLAPPED *request) {
    CHECK(WaitForSingleObject(request->hEvent, 60000) == WAIT_OBJECT_0);
    CloseHandle(request->hEvent);
    return (ULONG)request->Internal;
}

static Agent open_agent(const char *guid, UINT8 methods) {
    Agent agent = {CreateFileW(L"\\\\.\\WinMad", GENERIC_READ | GENERIC_WRITE, 0, NULL,
                               OPEN_EXISTING, FILE_FLAG_OVERLAPPED, NULL), 0};
    CHECK(agent.file != INVALID_HANDLE_VALUE);
    WM_IO_REGISTER registration = {
        .Guid = _byteswap_uint64(strtoull(guid, NULL, 16)),
        .Qpn = _byteswap_ulong(1),
        .Port = 1,
        .Class = VENDOR_CLASS,
        .Version = 1,
        .Methods = {methods},
    };
    OVERLAPPED request = with_event();
    started(DeviceIoControl(agent.file, WM_IOCTL_REGISTER, &registration, sizeof registration,
                            &agent.id, sizeof agent.id, NULL, &request));
    CHECK(finish(&request) == 0);
    return agent;
}

static WM_IO_MAD *new_record(DWORD length) {
    WM_IO_MAD *record = calloc(1, sizeof *record + length);
    CHECK(record != NULL);
    record->Length = length;
    return record;
}

static WM_IO_MAD *new_request(Agent from, UINT16 lid, UINT8 method, DWORD length) {
    static UINT8 last_tid;
    WM_IO_MAD *record = new_record(length);
    record->Id = from.id;
    record->Address.Qpn = _byteswap_ulong(1);
    record->Address.Qkey = _byteswap_ulong(0x80010000);
    record->Address.Lid = _byteswap_ushort(lid);
    memcpy(record->Data, (UINT8[]){1, VENDOR_CLASS, 1, method}, 4);
    record->Data[TID_AT] = ++last_tid;
    for (DWORD at = DATA_AT; at < length; at++)
        record->Data[at] = (UINT8)(at % 251);
    return record;
}

static BOOL same_data(const WM_IO_MAD *a, const WM_IO_MAD *b) {
    return a->Length == b->Length &&
           memcmp(a->Data + DATA_AT, b->Data + DATA_AT, a->Length - DATA_AT) == 0;
}

static void send_record(Agent agent, WM_IO_MAD *record) {
    OVERLAPPED request = with_event();
    started(WriteFile(agent.file, record, sizeof *record + record->Length, NULL, &request));
    CHECK(finish(&request) == 0);
}

/* A read with room for only the header gives the length, and leaves the record first. */
static WM_IO_MAD *receive_record(Agent agent) {
    WM_IO_MAD header;
    OVERLAPPED request = with_event();
    started(ReadFile(agent.file, &header, sizeof header, NULL, &request));
    CHECK(finish(&request) == NT_MORE_ENTRIES && request.InternalHigh == sizeof header);

    WM_IO_MAD *record = new_record(header.Length);
    request = with_event();
    started(ReadFile(agent.file, record, sizeof header + header.Length, NULL, &request));
    CHECK(finish(&request) == 0 && request.InternalHigh == sizeof header + header.Length);
    CHECK(record->Id == agent.id && record->Status == WM_IO_SUCCESS);
    return record;
}

/* A received record is already addressed to its sender. */
static void answer(Agent server) {
    WM_IO_MAD *record = receive_record(server);
    record->Data[METHOD_AT] = GET_RESPONSE;
    send_record(server, record);
    free(record);
}

static void round_trip_with_an_event(Agent client, Agent server, UINT16 lid) {
    WM_IO_MAD *get = new_request(client, lid, GET, MAD_SIZE);
    get->Timeout = 30000; /* so a response is expected */
    send_record(client, get);
    answer(server);
    WM_IO_MAD *response = receive_record(client);
    CHECK(response->Data[METHOD_AT] == GET_RESPONSE && same_data(get, response));
    puts("round trip with an event, after a short read");
    free(get);
    free(response);
}

static void cancel_reads(Agent agent) {
    WM_IO_MAD header;
    OVERLAPPED read = with_event();
    started(ReadFile(agent.file, &header, sizeof header, NULL, &read));
    CHECK(CancelIoEx(agent.file, &read));
    CHECK(finish(&read) == NT_CANCELLED);

    /* The ioctl cancels every read on the handle. */
    OVERLAPPED cancel = with_event();
    read = with_event();
    started(ReadFile(agent.file, &header, sizeof header, NULL, &read));
    started(DeviceIoControl(agent.file, WM_IOCTL_CANCEL, NULL, 0, NULL, 0, NULL, &cancel));
    CHECK(finish(&cancel) == 0 && finish(&read) == NT_CANCELLED);
    puts("reads cancelled");
}

/* With RMPP's Active flag set, one write is one read, whatever the size. */
static void large_message(Agent client, Agent server, UINT16 lid) {
    WM_IO_MAD *sent = new_request(client, lid, SEND, DATA_AT + (1 << 20));
    memcpy(sent->Data + RMPP_AT, (UINT8[]){1, 1, 1}, 3); /* version, type DATA, Active */
    send_record(client, sent);
    WM_IO_MAD *received = receive_record(server);
    CHECK(same_data(sent, received));
    printf("RMPP message of %u bytes\n", received->Length - DATA_AT);
    free(sent);
    free(received);
}

static void round_trip_with_a_port(Agent client, Agent server, UINT16 lid) {
    HANDLE port = CreateIoCompletionPort(client.file, NULL, 0, 0);
    CHECK(port != NULL);
    WM_IO_MAD *get = new_request(client, lid, GET, MAD_SIZE), *response = new_record(MAD_SIZE);
    get->Timeout = 30000;
    OVERLAPPED read = {0}, write = {0}, *done;
    started(ReadFile(client.file, response, sizeof *response + MAD_SIZE, NULL, &read));
    started(WriteFile(client.file, get, sizeof *get + MAD_SIZE, NULL, &write));

    DWORD bytes;
    ULONG_PTR key;
    CHECK(GetQueuedCompletionStatus(port, &bytes, &key, &done, 60000) && done == &write);
    answer(server);
    CHECK(GetQueuedCompletionStatus(port, &bytes, &key, &done, 60000) && done == &read);
    CHECK(bytes == sizeof *response + MAD_SIZE && response->Status == WM_IO_SUCCESS);
    CHECK(response->Data[METHOD_AT] == GET_RESPONSE && same_data(get, response));
    puts("round trip with a completion port");
    free(get);
    free(response);
    CloseHandle(port);
}

static void hold_reads(Agent agent) {
    static OVERLAPPED reads[8];
    for (size_t i = 0; i < ARRAYSIZE(reads); i++)
        started(ReadFile(agent.file, new_record(0), sizeof(WM_IO_MAD), NULL, &reads[i]));
    puts("holding");
    fflush(stdout);
    Sleep(INFINITE);
}

int main(int argc, char **argv) {
    BOOL hold = argc == 5 && strcmp(argv[4], "hold") == 0;
    if (argc != 4 && !hold) {
        fputs("usage: ioctl CLIENT_GUID SERVER_GUID SERVER_LID [hold]\n", stderr);
        return 2;
    }
    Agent client = open_agent(argv[1], 0);
    Agent server = open_agent(argv[2], 1 << GET | 1 << SEND);
    UINT16 lid = (UINT16)strtoul(argv[3], NULL, 0);
    if (hold)
        hold_reads(server);

    round_trip_with_an_event(client, server, lid);
    cancel_reads(client);
    large_message(client, server, lid);
    round_trip_with_a_port(client, server, lid);

    /* Closing a handle removes its registrations. */
    CloseHandle(client.file);
    CloseHandle(server.file);
    return 0;
}
