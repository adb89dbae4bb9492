/* --help, from the tables of commands, options and stages. */
#include "cli/commands.h"

enum { HELP_WIDTH = 80, DESCRIPTION_COLUMN = 28 };

static void heading(FILE *stream, const char *text)
{
    fputc('\n', stream);
    cli_styled(stream, CLI_BOLD, "%s:", text);
    fputc('\n', stream);
}

static void print_item(FILE *stream, const char *term, const char *description)
{
    size_t at = (size_t)fprintf(stream, "  %-*s  ", DESCRIPTION_COLUMN - 4, term);
    cli_wrapped(stream, description, at, DESCRIPTION_COLUMN, HELP_WIDTH);
}

static void print_options(FILE *stream, const char *title, const cli_option *const *options)
{
    heading(stream, title);
    for (; *options; options++) {
        const cli_option *option = *options;
        fx_label letter = option->letter ? fx_label_printf("-%c,", option->letter) : (fx_label){""};
        print_item(stream,
                   fx_label_printf("%-3s --%s %s", letter.text, option->name,
                                   option->value ? option->value : "")
                       .text,
                   cli_option_help(option).text);
    }
}

static void print_stages(void)
{
    heading(stdout, "Pipelines and their settings");
    for (const fx_stage *const *stage = fx_stages; *stage; stage++) {
        print_item(stdout, (*stage)->name, (*stage)->summary);
        for (size_t i = 0; i < (*stage)->setting_count; i++) {
            const fx_setting *setting = &(*stage)->settings[i];
            fx_label term = fx_label_printf("  %s", setting->name);
            /* A switch stands bare, as in a SPEC, and its help says where it is on by itself. */
            if (setting->type != FX_SETTING_BOOLEAN && setting->max > 0 &&
                setting->fallback >= setting->min)
                term = fx_label_printf("%s=%s", term.text,
                                       fx_setting_label(setting, setting->fallback).text);
            print_item(stdout, term.text, setting->help);
        }
    }
}

/* Each line has the word "fx" where the program's name belongs. */
static void print_examples(FILE *stream, const char *examples)
{
    heading(stream, "Examples");
    for (const char *line = examples; *line; line += strcspn(line, "\n") + 1) {
        const char *name = strstr(line, "fx "), *rest = name + strlen("fx");
        fprintf(stream, "  %.*s%s%.*s\n", (int)(name - line), line, fx_program(),
                (int)strcspn(rest, "\n"), rest);
    }
}

void cli_help_overview(FILE *stream, const char *group)
{
    fprintf(stream, "Usage: %s %s%sCOMMAND [OPTION...]\n\n", fx_program(), group ? group : "",
            group ? " " : "");
    fputs("Models, plans and keys of OpenFL workspaces.\n", stream);
    heading(stream, "Commands");
    for (const cli_command *const *each = cli_commands; *each; each++)
        if (!group || fx_streq(group, (*each)->group))
            print_item(stream, cli_command_name(*each).text, (*each)->summary);
    print_options(stream, "Options of every command", cli_global_options);
    print_examples(stream, "fx model save -i best -o model.pt\nfx model save --help\n");
    fputs("\nOpenFL's other commands are handed to its own fx. 'man fx' is the manual.\n", stream);
}

void cli_help_command(const cli_command *command)
{
    printf("Usage: %s %s %s\n\n", fx_program(), cli_command_name(command).text, command->usage);
    cli_wrapped(stdout, command->description, 0, 0, HELP_WIDTH);
    if (command->options)
        print_options(stdout, "Options", command->options);
    print_options(stdout, "Options of every command", cli_global_options);
    for (const cli_option *const *option = command->options; option && *option; option++)
        if (*option == &opt_pipeline)
            print_stages();
    print_examples(stdout, command->examples);
}
