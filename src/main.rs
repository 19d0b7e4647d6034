fn main() -> std::process::ExitCode {
    flame_profile::cli::main()
}
