/* Finds the command, runs it, and turns its status into an exit code. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/plan/initialize.h"
#include "cli/session/handover.h"
#include "cli/term/term.h"
#include "cli/workspace/export.h"
#include "core/base/temporary.h"

enum { EXIT_FINE, EXIT_REJECTED, EXIT_USAGE, EXIT_UNFINISHED };

static void die_cleanly(int number)
{
    fx_temporary_remove_all();
    cli_restore_echo();
    raise(number); /* The handler was reset, so the parent sees the true cause. */
}

static void handle_signals(void)
{
    static const int fatal[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGABRT};
    struct sigaction action = {.sa_handler = die_cleanly, .sa_flags = (int)SA_RESETHAND}, before;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < FX_COUNT(fatal); i++)
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) /* nohup */
            sigaction(fatal[i], &action, NULL);
    signal(SIGXFSZ, SIG_IGN); /* The write then fails, with a message. */
}

/* If one were closed, an output file would take its number, and messages would land in a model. */
static void occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
            _exit(EXIT_UNFINISHED);
}

static fx_status check_arguments(const cli_command *command, const cli_args *args, fx_error *err)
{
    if (args->operands.count > command->max_operands)
        return fx_fail(err, FX_ERR_USAGE, "unexpected argument '%s'",
                       args->operands.items[command->max_operands]);
    if (args->operands.count < command->min_operands)
        return fx_fail(err, FX_ERR_USAGE, "too few arguments: %s %s %s", fx_program(),
                       cli_command_name(command).text, command->usage);
    for (const cli_option *const *option = command->options; option && *option; option++)
        if ((*option)->required && !cli_has(args, *option))
            return fx_fail(err, FX_ERR_USAGE, "--%s %s is required", (*option)->name,
                           (*option)->value);
    return FX_OK;
}

static fx_status run_command(cli_session *session, const cli_command *command, char **argv,
                             fx_error *err)
{
    cli_args *args = &session->args;
    FX_TRY(cli_parse(args, argv, command->options, 0, &session->arena, err));
    args->operands.items += command->verb ? 2 : 1;
    args->operands.count -= command->verb ? 2 : 1;
    if (cli_has(args, &opt_help)) {
        cli_help_command(command);
        return FX_OK;
    }
    if (cli_has(args, &opt_version)) {
        puts("fx " FX_VERSION);
        return FX_OK;
    }
    FX_TRY(check_arguments(command, args, err));
    FX_TRY(cli_session_start(session, err));
    return command->run(session, err);
}

static bool belongs_to_openfl(const char *group, const char *verb)
{
    const cli_command *own;
    return cli_find_command(group, verb, &own, &(fx_error){0}) != FX_OK &&
           cli_openfl_has(group, verb);
}

static fx_status hand_over(char **argv, const char *group, const char *verb, fx_error *err)
{
    fx_label name = fx_label_printf("'fx %s%s%s'", group, verb ? " " : "", verb ? verb : "");
    cli_prepare_fn *prepare = fx_streq(name.text, "'fx plan initialize'")       ? cli_keep_init_file
                              : fx_streq(name.text, "'fx workspace export'")    ? cli_enter_export
                              : fx_streq(name.text, "'fx workspace dockerize'") ? cli_check_image
                                                                                : NULL;
    return cli_hand_over(argv, name.text, prepare, err);
}

static fx_status run(cli_session *session, char **argv, const cli_command **command, fx_error *err)
{
    /* The first two words name the command, which says how to read the rest. */
    cli_args *args = &session->args;
    const char *words[2] = {0};
    for (size_t count = 1; count <= FX_COUNT(words); count++) {
        FX_TRY(cli_parse(args, argv, NULL, count, &session->arena, err));
        if (args->operands.count < count)
            break;
        words[count - 1] = args->operands.items[count - 1];
        if (belongs_to_openfl(words[0], words[1]))
            return hand_over(session->argv, words[0], words[1], err);
    }
    const char *group = words[0], *verb = words[1];
    bool wants_help = cli_has(args, &opt_help);
    if (group && fx_streq(group, "help")) {
        FX_TRY(cli_parse(args, argv, NULL, 3, &session->arena, err));
        group = verb;
        verb = args->operands.count > 2 ? args->operands.items[2] : NULL;
        wants_help = true;
    }
    if (group && belongs_to_openfl(group, verb))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "run it with --help",
                                 "that command is OpenFL's");
    if (group)
        FX_TRY(cli_find_command(group, verb, command, err));

    if (*command && wants_help)
        cli_help_command(*command);
    else if (*command)
        return run_command(session, *command, argv, err);
    else if (cli_has(args, &opt_version))
        puts("fx " FX_VERSION);
    else if (wants_help)
        cli_help_overview(stdout, group);
    else {
        cli_help_overview(stderr, group);
        return cli_already_reported(err, FX_ERR_USAGE);
    }
    return FX_OK;
}

int main(int argc, char **argv)
{
    static const int exit_codes[] = {[FX_OK] = EXIT_FINE,
                                     [FX_ERR_USAGE] = EXIT_USAGE,
                                     [FX_ERR_DATA] = EXIT_REJECTED,
                                     [FX_ERR_IO] = EXIT_UNFINISHED,
                                     [FX_ERR_NOMEM] = EXIT_UNFINISHED,
                                     [FX_ERR_BASE] = EXIT_REJECTED};
    static char line_buffer[BUFSIZ];
    occupy_standard_descriptors();
    setvbuf(stderr, line_buffer, _IOLBF, sizeof line_buffer);
    fx_set_program(program_invocation_short_name);
    cli_term_init();
    handle_signals();

    cli_session session = {.argv = argv};
    const cli_command *command = NULL;
    fx_error err = {0};
    fx_status st = run(&session, argv + (argc > 0), &command, &err);
    cli_session_release(&session);

    if (st == FX_ERR_USAGE && !err.hint[0])
        fx_error_hint(&err, "see '%s %s%s--help'", fx_program(),
                      command ? cli_command_name(command).text : "", command ? " " : "");
    if (st != FX_OK && err.message[0])
        cli_report(&err);
    errno = EIO;
    if (fflush(stdout) != 0 || ferror(stdout)) {
        st = fx_fail_errno(&err, FX_ERR_IO, "cannot write to standard output");
        cli_report(&err);
    }
    return exit_codes[st];
}
