// The definitions that Rust's standard library takes from Microsoft's static C runtime, and that mingw-w64's lacks.
int _fltused;
// A panic's type descriptor points here. Nothing calls through it.
void *type_info_vtable __asm__("??_7type_info@@6B@");
