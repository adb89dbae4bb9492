/* Finds the options that a message names, and shows their flags. */
#include "cli/session/wording.h"

#include "cli/session/command.h"

/* The length of the words for `option` if the text starts with them, and else 0. */
static size_t mention_length(const char *text, const cli_option *option)
{
    fx_label words = fx_label_printf(FX_OPTION("%s"), option->name);
    for (char *dash = words.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return fx_starts_with(text, words.text) ? strlen(words.text) : 0;
}

static const cli_option *find_among(const cli_option *const *options, const char *text)
{
    while (options && *options && !mention_length(text, *options))
        options++;
    return options ? *options : NULL;
}

static const cli_option *mentioned_option(const char *text)
{
    if (!fx_starts_with(text, "the "))
        return NULL;
    const cli_option *option = find_among(cli_global_options, text);
    for (const cli_command *const *command = cli_commands; *command && !option; command++)
        option = find_among((*command)->options, text);
    return option;
}

fx_line cli_with_flags(const char *text)
{
    fx_line line = {""};
    for (size_t used = 0; *text && used + 1 < sizeof line.text;) {
        const cli_option *option = mentioned_option(text);
        if (option) {
            used +=
                (size_t)snprintf(line.text + used, sizeof line.text - used, "--%s", option->name);
            text += mention_length(text, option);
        } else {
            line.text[used++] = *text++;
        }
    }
    return line;
}

void cli_report(const fx_error *err)
{
    cli_print_failure(err->message, cli_with_flags(err->hint).text);
}
