// A program for the Windows sampler, without a C runtime. With -DPLUGIN it is the DLL that the program loads.
// The main thread spends 1.5 s of CPU time in heavy, while a named thread runs the DLL's light and a third sleeps.
// With $CHILD set, a child process does that instead. It exits with $STATUS.
// With $FOREVER set, it writes its PID to stdout as 4 bytes, and heavy never ends.
#include <windows.h>

#define DEFINE_WORK(name)                                                            \
    __declspec(dllexport) __attribute__((noinline)) ULONG64 name(ULONG64 value) {    \
        for (int i = 0; i < 5000000; i++) value = value * value + i;                 \
        return value;                                                                \
    }

#ifdef PLUGIN
DEFINE_WORK(light)

BOOL DllMainCRTStartup(void) { return TRUE; }
#else
DEFINE_WORK(heavy)

static volatile ULONG64 result;

__attribute__((noinline)) static void repeat_work(ULONG64 (*work)(ULONG64), ULONG64 milliseconds) {
    FILETIME unused;
    ULONG64 user_time = 0;
    while (user_time / 10000 < milliseconds) {
        result = work(result);
        GetThreadTimes(GetCurrentThread(), &unused, &unused, &unused, (FILETIME *)&user_time);
    }
}

static DWORD run_plugin(void *unused) {
    FARPROC set_name = GetProcAddress(GetModuleHandleA("kernelbase.dll"), "SetThreadDescription");
    ((HRESULT(*)(HANDLE, PCWSTR))set_name)(GetCurrentThread(), L"plugin worker");
    repeat_work((void *)GetProcAddress(LoadLibraryA("plugin.dll"), "light"), -1);
    return 0;
}

static DWORD sleep_forever(void *unused) { return SleepEx(INFINITE, FALSE); }

// The value of a variable of one digit, or 0.
static int get_digit(const char *name) {
    char text[2];
    return GetEnvironmentVariableA(name, text, sizeof text) == 1 ? text[0] - '0' : 0;
}

void run_main(void) {
    if (get_digit("CHILD")) {
        static STARTUPINFOA startup = {.cb = sizeof startup};
        PROCESS_INFORMATION child;
        SetEnvironmentVariableA("CHILD", NULL);
        CreateProcessA(NULL, GetCommandLineA(), NULL, NULL, FALSE, 0, NULL, NULL, &startup, &child);
        ExitProcess(WaitForSingleObject(child.hProcess, INFINITE));
    }
    DWORD pid = GetCurrentProcessId(), size;
    if (get_digit("FOREVER")) WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), &pid, sizeof pid, &size, NULL);
    CreateThread(NULL, 0, sleep_forever, NULL, 0, NULL);
    CreateThread(NULL, 0, run_plugin, NULL, 0, NULL);
    repeat_work(heavy, get_digit("FOREVER") ? -1 : 1500);
    ExitProcess(get_digit("STATUS"));
}
#endif
