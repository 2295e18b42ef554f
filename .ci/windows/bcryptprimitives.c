// Rust's standard library imports ProcessPrng from bcryptprimitives.dll, which Wine 8.0 lacks.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL ProcessPrng(BYTE *buffer, SIZE_T size) { return RtlGenRandom(buffer, size); }
