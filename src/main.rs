fn main() -> std::process::ExitCode {
    scopeleak::run_cli()
}
