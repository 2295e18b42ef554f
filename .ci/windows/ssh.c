// A mock ssh client for Windows, without a C runtime. It sends its last argument, a NUL and its stdin to the local
// port 2222, and copies the reply to its stdout.
#include <winsock2.h>

#include <shellapi.h>

static SOCKET connection;

static DWORD forward_input(void *unused) {
    static char buffer[1 << 16];
    DWORD size;
    while (ReadFile(GetStdHandle(STD_INPUT_HANDLE), buffer, sizeof buffer, &size, NULL) && size > 0) {
        send(connection, buffer, size, 0);
    }
    return shutdown(connection, SD_SEND);
}

void run_main(void) {
    static WSADATA sockets;
    static char buffer[1 << 16];
    struct sockaddr_in address = {AF_INET, htons(2222), {.S_un.S_addr = htonl(INADDR_LOOPBACK)}};
    WSAStartup(MAKEWORD(2, 2), &sockets);
    connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0) ExitProcess(255);
    int count, size;
    WCHAR **arguments = CommandLineToArgvW(GetCommandLineW(), &count);
    size = WideCharToMultiByte(CP_UTF8, 0, arguments[count - 1], -1, buffer, sizeof buffer, NULL, NULL);
    send(connection, buffer, size, 0);
    CreateThread(NULL, 0, forward_input, NULL, 0, NULL);
    while ((size = recv(connection, buffer, sizeof buffer, 0)) > 0) {
        WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), buffer, size, &(DWORD){0}, NULL);
    }
    ExitProcess(0);
}
