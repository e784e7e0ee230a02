// winmad.dll from C++: two adapters of one machine exchange vendor MADs through IWMProvider.
//
//     provider CLIENT_GUID SERVER_GUID SERVER_LID [hold]
//
// `winmadctl list` gives the arguments. With `hold`, it leaves reads pending until it is killed.

#include <winmad.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(condition) check(condition, #condition, __LINE__)

namespace {

enum : UINT8 { VendorClass = 0x30, Get = 0x01, Send = 0x03, GetResponse = 0x81 };
enum : UINT32 { MethodAt = 3, TidAt = 15, RmppAt = 24, DataAt = 40, MadSize = 256 };

void check(bool holds, const char *condition, int line) {
    if (!holds) {
        std::fprintf(stderr, "line %d: not %s\n", line, condition);
        std::exit(1);
    }
}

void started(HRESULT result) {
    CHECK(result == S_OK || result == WM_IO_PENDING);
}

// A WM_MAD and the room behind it.
class Record {
    std::vector<UINT8> bytes;

public:
    explicit Record(UINT32 length) : bytes(sizeof(WM_MAD) + length) { get()->Length = length; }
    WM_MAD *get() { return reinterpret_cast<WM_MAD *>(bytes.data()); }
    WM_MAD *operator->() { return get(); }
    UINT8 *mad() { return bytes.data() + sizeof(WM_MAD); }
    size_t size() const { return bytes.size(); }

    bool same_data(const Record &other) const {
        auto skip = sizeof(WM_MAD) + DataAt;
        return std::equal(bytes.begin() + skip, bytes.end(), other.bytes.begin() + skip,
                          other.bytes.end());
    }
};

// A provider with one registration.
struct Agent {
    IWMProvider *provider = nullptr;
    UINT64 id = 0;

    Agent(const char *guid, UINT8 methods) {
        CHECK(WmGetObject(IID_IWMProvider, reinterpret_cast<void **>(&provider)) == S_OK);
        WM_REGISTER registration = {};
        registration.Guid = _byteswap_uint64(std::strtoull(guid, nullptr, 16));
        registration.Qpn = _byteswap_ulong(1);
        registration.Port = 1;
        registration.Class = VendorClass;
        registration.Version = 1;
        registration.Methods[0] = methods;
        CHECK(provider->Register(&registration, &id) == S_OK);
    }

    Agent(const Agent &) = delete;

    ~Agent() {
        CHECK(provider->Deregister(id) == S_OK);
        provider->Release();
    }

    Record request(UINT16 lid, UINT8 method, UINT32 length) {
        static UINT8 last_tid;
        Record record(length);
        record->Id = id;
        record->Address.Qpn = _byteswap_ulong(1);
        record->Address.Qkey = _byteswap_ulong(0x80010000);
        record->Address.Lid = _byteswap_ushort(lid);
        record->Timeout = method == Get ? 30000 : 0;
        const UINT8 start[] = {1, VendorClass, 1, method};
        std::copy_n(start, sizeof start, record.mad());
        record.mad()[TidAt] = ++last_tid;
        for (UINT32 at = DataAt; at < length; at++)
            record.mad()[at] = static_cast<UINT8>(at % 251);
        return record;
    }

    void send(Record &record) { CHECK(provider->Send(record.get(), nullptr) == S_OK); }

    // A read with room for only the header gives the length, and leaves the record first.
    Record receive() {
        Record header(0);
        CHECK(provider->Receive(header.get(), header.size(), nullptr) == WM_MORE_ENTRIES);
        Record record(header->Length);
        CHECK(provider->Receive(record.get(), record.size(), nullptr) == S_OK);
        CHECK(record->Id == id && record->Status == WM_SUCCESS);
        return record;
    }

    // A received record is already addressed to its sender.
    void answer() {
        Record record = receive();
        record.mad()[MethodAt] = GetResponse;
        send(record);
    }
};

struct WithEvent : OVERLAPPED {
    WithEvent() : OVERLAPPED() { hEvent = CreateEventW(nullptr, TRUE, FALSE, nullptr); }
    WithEvent(const WithEvent &) = delete;
    ~WithEvent() { CloseHandle(hEvent); }
};

void round_trip_with_an_event(Agent &client, Agent &server, UINT16 lid) {
    Record get = client.request(lid, Get, MadSize), response(MadSize);
    WithEvent read;
    DWORD bytes;
    started(client.provider->Receive(response.get(), response.size(), &read));
    client.send(get);
    CHECK(client.provider->GetOverlappedResult(&read, &bytes, FALSE) == WM_PENDING);
    server.answer();
    CHECK(client.provider->GetOverlappedResult(&read, &bytes, TRUE) == S_OK);
    CHECK(bytes == response.size() && response.mad()[MethodAt] == GetResponse);
    CHECK(get.same_data(response));
    std::puts("round trip with an event, after a short read");
}

void cancel_reads(Agent &agent) {
    Record record(MadSize);
    WithEvent read;
    DWORD bytes;
    started(agent.provider->Receive(record.get(), record.size(), &read));
    CHECK(agent.provider->CancelOverlappedRequests() == S_OK);
    CHECK(agent.provider->GetOverlappedResult(&read, &bytes, TRUE) == WM_CANCELLED);
    std::puts("reads cancelled");
}

// With RMPP's Active flag set, one Send is one Receive, whatever the size.
void large_message(Agent &client, Agent &server, UINT16 lid) {
    Record sent = client.request(lid, Send, DataAt + (1 << 20));
    std::fill_n(sent.mad() + RmppAt, 3, 1); // version, type DATA, Active
    client.send(sent);
    Record received = server.receive();
    CHECK(sent.same_data(received));
    std::printf("RMPP message of %u bytes\n", received->Length - DataAt);
}

void round_trip_with_a_port(Agent &client, Agent &server, UINT16 lid) {
    HANDLE port = CreateIoCompletionPort(client.provider->GetFileHandle(), nullptr, 0, 0);
    CHECK(port != nullptr);
    Record get = client.request(lid, Get, MadSize), response(MadSize);
    OVERLAPPED read = {}, *done;
    started(client.provider->Receive(response.get(), response.size(), &read));
    client.send(get); // a blocking call puts nothing in the port
    server.answer();

    DWORD bytes;
    ULONG_PTR key;
    CHECK(GetQueuedCompletionStatus(port, &bytes, &key, &done, 60000) && done == &read);
    CHECK(bytes == response.size() && response.mad()[MethodAt] == GetResponse);
    CHECK(get.same_data(response));
    std::puts("round trip with a completion port");
    CloseHandle(port);
}

void hold_reads(Agent &agent) {
    std::vector<Record> records(8, Record(MadSize));
    std::vector<OVERLAPPED> reads(records.size());
    for (size_t i = 0; i < records.size(); i++)
        started(agent.provider->Receive(records[i].get(), records[i].size(), &reads[i]));
    std::puts("holding");
    std::fflush(stdout);
    Sleep(INFINITE);
}

} // namespace

int main(int argc, char **argv) {
    bool hold = argc == 5 && std::string(argv[4]) == "hold";
    if (argc != 4 && !hold) {
        std::fputs("usage: provider CLIENT_GUID SERVER_GUID SERVER_LID [hold]\n", stderr);
        return 2;
    }
    Agent client(argv[1], 0), server(argv[2], 1 << Get | 1 << Send);
    auto lid = static_cast<UINT16>(std::strtoul(argv[3], nullptr, 0));
    if (hold)
        hold_reads(server);

    round_trip_with_an_event(client, server, lid);
    cancel_reads(client);
    large_message(client, server, lid);
    round_trip_with_a_port(client, server, lid);
}
