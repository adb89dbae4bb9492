/* `fx completion`: a shell's script, from the tables of commands and options. */
#include <errno.h>

#include "cli/commands.h"

typedef const cli_command *const *command_at;

/* The name that the program was installed under, if a script can hold it as it is. */
static const char *program(void)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    const char *name = fx_program();
    return name[0] && !name[strspn(name, plain)] ? name : "fx";
}

static bool starts_group(command_at at)
{
    return at == cli_commands || !fx_streq(at[-1]->group, at[0]->group);
}

static void each_option(const cli_command *command,
                        void (*print)(const cli_command *, const cli_option *))
{
    for (const cli_option *const *option = command->options; option && *option; option++)
        print(command, *option);
    for (const cli_option *const *option = cli_global_options; *option; option++)
        print(command, *option);
}

/* For use within single quotes. Each of `special` gets a backslash. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_verbs(command_at first)
{
    for (command_at at = first; *at && fx_streq((*at)->group, (*first)->group); at++)
        printf(" %s", (*at)->verb);
}

/* For bash and zsh: a loop's body that adds `word` to `command` if that gives a name. */
static void print_command_search(void)
{
    fputs("        case \"${command:+$command }$word\" in\n        ", stdout);
    for (command_at at = cli_commands; *at; at++) {
        if (starts_group(at) && (*at)->verb)
            printf("%s | ", (*at)->group);
        printf("'%s'%s", cli_command_name(*at).text, at[1] ? " | " : ")\n");
    }
    puts("            command=\"${command:+$command }$word\" ;;\n        esac");
}

/* Likewise: the cases of `command` in which a name comes next. The texts go around the names. */
static void print_name_cases(const char *before, const char *after)
{
    printf("    '') %s", before);
    for (command_at at = cli_commands; *at; at++)
        if (starts_group(at))
            printf(" %s", (*at)->group);
    printf("%s ;;\n", after);
    for (command_at at = cli_commands; *at; at++) {
        if (starts_group(at) && (*at)->verb) {
            printf("    %s) %s", (*at)->group, before);
            print_verbs(at);
            printf("%s ;;\n", after);
        }
    }
}

static void bash_value(const cli_command *command, const cli_option *option)
{
    (void)command;
    if (!option->value)
        return;
    printf("        --%s", option->name);
    if (option->letter)
        printf(" | -%c", option->letter);
    printf(") words='%s' ;;\n", cli_option_choices(option).text);
}

static void bash_name(const cli_command *command, const cli_option *option)
{
    (void)command;
    printf(" --%s", option->name);
}

static void print_bash(void)
{
    puts("_fx_complete() {\n    local command='' words='' word\n"
         "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do");
    print_command_search();
    puts("    done\n    case $command in");
    print_name_cases("words='", "'");
    for (command_at at = cli_commands; *at; at++) {
        printf("    '%s')\n        case ${COMP_WORDS[COMP_CWORD - 1]} in\n",
               cli_command_name(*at).text);
        each_option(*at, bash_value);
        fputs("        *) if [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then words='", stdout);
        each_option(*at, bash_name);
        printf("'; else words='%s'; fi ;;\n        esac ;;\n",
               (*at)->choices ? (*at)->choices : "");
    }
    printf("    esac\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"${COMP_WORDS[COMP_CWORD]}\")\n"
           "}\ncomplete -o default -F _fx_complete %s\n",
           program());
}

static void zsh_option(const cli_command *command, const cli_option *option)
{
    (void)command;
    const char *repeats = option->repeats ? "\\*" : "";
    if (option->letter)
        printf("        %s{-%c,--%s}'[", repeats, option->letter, option->name);
    else
        printf("        %s--%s'[", repeats, option->name);
    print_quoted(cli_option_help(option).text, "[]:\\");
    if (cli_option_choices(option).text[0])
        printf("]:%s:(%s)' \\\n", option->value, cli_option_choices(option).text);
    else if (option->value)
        printf("]:%s:_files' \\\n", option->value);
    else
        puts("]' \\");
}

static void print_zsh(void)
{
    printf("#compdef %s\n_fx_complete() {\n    local command='' word\n"
           "    for word in \"${(@)words[2,CURRENT-1]}\"; do\n",
           program());
    print_command_search();
    puts("    done\n    case $command in");
    print_name_cases("compadd", "");
    for (command_at at = cli_commands; *at; at++) {
        printf("    '%s') _arguments \\\n", cli_command_name(*at).text);
        each_option(*at, zsh_option);
        if ((*at)->choices)
            printf("        '*:name:(%s)' ;;\n", (*at)->choices);
        else
            puts("        '*:file:_files' ;;");
    }
    printf("    esac\n}\n# Autoloaded from fpath, or sourced.\n"
           "if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _fx_complete \"$@\"; "
           "else compdef _fx_complete %s; fi\n",
           program());
}

static void fish_start(const cli_command *command)
{
    printf("complete -c %s -n '__fish_seen_subcommand_from %s", program(), command->group);
    if (command->verb)
        printf("; and __fish_seen_subcommand_from %s", command->verb);
    putchar('\'');
}

static void fish_describe(const char *text)
{
    fputs(" -d '", stdout);
    print_quoted(text, "\\");
    puts("'");
}

static void fish_option(const cli_command *command, const cli_option *option)
{
    fish_start(command);
    printf(" -l %s", option->name);
    if (option->letter)
        printf(" -s %c", option->letter);
    if (cli_option_choices(option).text[0])
        printf(" -x -a '%s'", cli_option_choices(option).text);
    else if (option->value)
        fputs(" -r", stdout);
    fish_describe(cli_option_help(option).text);
}

static void print_fish(void)
{
    command_at group = cli_commands;
    for (command_at at = cli_commands; *at; at++) {
        if (starts_group(at)) {
            group = at;
            printf("complete -c %s -f -n __fish_use_subcommand -a %s\n", program(), (*at)->group);
        }
        if ((*at)->verb) {
            printf("complete -c %s -f -n '__fish_seen_subcommand_from %s; and not "
                   "__fish_seen_subcommand_from",
                   program(), (*at)->group);
            print_verbs(group);
            printf("' -a %s", (*at)->verb);
            fish_describe((*at)->summary);
        }
        if ((*at)->choices) {
            fish_start(*at);
            printf(" -f -a '%s'\n", (*at)->choices);
        }
        each_option(*at, fish_option);
    }
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *shell = session->args.operands.items[0];
    if (!fx_word_in(shell, cmd_completion.choices))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name bash, zsh or fish",
                                 "there is no completion for '%s'", shell);
    (fx_streq(shell, "bash") ? print_bash : fx_streq(shell, "zsh") ? print_zsh : print_fish)();
    return FX_OK;
}

const cli_command cmd_completion = {
    .group = "completion",
    .usage = "bash|zsh|fish",
    .summary = "print a shell's completion script",
    .description = "Prints a script that completes commands, options and their values. 'make "
                   "install' puts all three where the shells look for them.",
    .examples = "source <(fx completion bash)\n",
    .choices = "bash zsh fish",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
