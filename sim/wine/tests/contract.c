/* winmad.dll's bookkeeping and failures, through the C form of IWMProvider. */
#include <winmad.h>

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(call, expected) expect((ULONG)(call), (ULONG)(expected), #call)
#define CALL(method, ...) provider->lpVtbl->method(provider, ##__VA_ARGS__)

static const IID unknown = {0, 0, 0, {0xC0, 0, 0, 0, 0, 0, 0, 0x46}};
static const IID other = {1, 2, 3, {4}};

static void expect(ULONG result, ULONG expected, const char *call) {
    if (result != expected) {
        fprintf(stderr, "%s gave %#lx, not %#lx\n", call, result, expected);
        exit(1);
    }
}

static DWORD WINAPI receive(void *argument) {
    IWMProvider *provider = argument;
    WM_MAD header;
    return CALL(Receive, &header, sizeof header, NULL);
}

static void requests(IWMProvider *provider, NET64 guid) {
    WM_REGISTER registration = {.Guid = guid, .Qpn = _byteswap_ulong(1), .Port = 1, .Class = 0x30,
                                .Version = 1, .Methods = {2}};
    UINT64 id, untouched = 77;
    EXPECT(CALL(Register, &registration, &id), S_OK);
    EXPECT(CALL(Register, &registration, &untouched), HRESULT_FROM_WIN32(ERROR_GEN_FAILURE));
    EXPECT(untouched, 77);
    EXPECT(CALL(Register, NULL, &id), E_POINTER);

    /* A blocking call gives the driver's own status. */
    WM_MAD *mad = calloc(1, sizeof *mad + 256);
    *mad = (WM_MAD){.Id = id + 1, .Length = 256};
    EXPECT(CALL(Send, mad, NULL), 0xC0000225 /* STATUS_NOT_FOUND */);
    EXPECT(CALL(Receive, mad, sizeof *mad - 1, NULL), 0xC0000023 /* STATUS_BUFFER_TOO_SMALL */);
    mad->Length = MAXDWORD;
    EXPECT(CALL(Send, mad, NULL), E_INVALIDARG);

    OVERLAPPED send = {.hEvent = CreateEventW(NULL, TRUE, FALSE, NULL)};
    DWORD bytes;
    *mad = (WM_MAD){.Id = id, .Address.Qpn = _byteswap_ulong(1), .Address.Lid = 0x300, .Length = 256};
    HRESULT result = CALL(Send, mad, &send);
    EXPECT(result == S_OK || result == WM_IO_PENDING, TRUE);
    EXPECT(CALL(GetOverlappedResult, &send, &bytes, TRUE), S_OK);
    EXPECT(bytes, sizeof *mad + 256);

    EXPECT(CALL(Deregister, id), S_OK);
    EXPECT(FAILED(CALL(Deregister, id)), TRUE);

    /* Another thread's blocking Receive ends with the first cancel that follows it. */
    HANDLE thread = CreateThread(NULL, 0, receive, provider, 0, NULL);
    do
        EXPECT(CALL(CancelOverlappedRequests), S_OK);
    while (WaitForSingleObject(thread, 10) == WAIT_TIMEOUT);
    GetExitCodeThread(thread, &bytes);
    EXPECT(bytes, WM_CANCELLED);
}

int main(int argc, char **argv) {
    EXPECT(argc > 1, TRUE);
    FARPROC can_unload = GetProcAddress(GetModuleHandleA("winmad.dll"), "DllCanUnloadNow");
    void *object = &object;
    EXPECT(WmGetObject(&unknown, &object), E_NOINTERFACE);
    EXPECT(object == NULL, TRUE);
    EXPECT(can_unload(), S_OK);

    EXPECT(WmGetObject(&IID_IWMProvider, &object), S_OK);
    IWMProvider *provider = object;
    EXPECT(CALL(QueryInterface, &other, &object), E_NOINTERFACE);
    EXPECT(object == NULL, TRUE);
    EXPECT(CALL(QueryInterface, &unknown, &object), S_OK);
    EXPECT(object == provider, TRUE);
    EXPECT(CALL(AddRef), 3);
    EXPECT(CALL(Release), 2);
    EXPECT(CALL(Release), 1);
    EXPECT(can_unload(), S_FALSE);

    requests(provider, _byteswap_uint64(strtoull(argv[1], NULL, 16)));

    HANDLE file = CALL(GetFileHandle);
    DWORD flags;
    EXPECT(GetHandleInformation(file, &flags), TRUE);
    EXPECT(CALL(Release), 0);
    EXPECT(GetHandleInformation(file, &flags), FALSE);
    EXPECT(can_unload(), S_OK);
    puts("done");
    return 0;
}
