//! Address space changes: fork, exec, dlopen and thread exit.

use super::*;

#[test]
fn child_inherits_mappings_until_exec() {
    let sandbox = Sandbox::new();
    build_busy_loop(&sandbox, "next", "after_exec", &["-no-pie"]);
    let source = r#"WORK(after_fork) int main(void) {
        if (!fork()) spin_for_ms(after_fork, 100), execl("./next", "next", NULL);
        wait(0);
    }"#;
    build_program(&sandbox, "program", source, &["-no-pie"]);
    let report = record_report(&sandbox, ["./program"]);
    assert_hot(&report, "after_fork", 0.3);
    assert_hot(&report, "after_exec", 0.3);
}

#[test]
fn libraries_reusing_an_address_are_distinguished() {
    let sandbox = Sandbox::new();
    build_library(&sandbox, "first.so", "first");
    build_library(&sandbox, "other.so", "other");
    let source = r#"void run_library(char *path, char *name, int ms) {
        void *library = dlopen(path, RTLD_NOW);
        spin_for_ms(dlsym(library, name), ms);
        dlclose(library);
    }
    int main(void) { for (int i = 0; i < 3; i++) run_library("./first.so", "first", 60), run_library("./other.so", "other", 20); }"#;
    build_program(&sandbox, "program", source, &[]);
    let report = record_report(&sandbox, ["./program"]);
    assert_hot(&report, "first", 0.6);
    assert_hot(&report, "other", 0.12);
}

#[test]
fn short_lived_processes_are_symbolized() {
    let sandbox = Sandbox::new();
    let source = r#"WORK(hot) int main(int n, char **v) {
        if (n > 1) return spin_for_ms(hot, 1.5), 0;
        for (int i = 0; i < 600; i++) {
            if (!fork()) execl(v[0], v[0], "child", NULL);
            if (i >= 3) wait(0);
        }
        while (wait(0) > 0) {}
    }"#;
    build_program(&sandbox, "program", source, &[]);
    let report = record_report(&sandbox, ["./program"]);
    assert_hot(&report, "hot", 0.3);
    assert!(sum_function_shares(&report, "[unknown]") < 0.01, "{:#}", report["functions"]);
}

#[test]
fn mappings_resolve_after_main_thread_exit() {
    let sandbox = Sandbox::new();
    build_library(&sandbox, "late.so", "hot");
    let source = r#"void *run_thread(void *_) { usleep(20000); spin_for_ms(dlsym(dlopen("./late.so", RTLD_NOW), "hot"), 100); return 0; }
        int main(void) { pthread_t thread; pthread_create(&thread, 0, run_thread, 0); pthread_exit(0); }"#;
    build_program(&sandbox, "program", source, &[]);
    assert_hot(&record_report(&sandbox, ["./program"]), "hot", 0.8);
}
