/* `fx plan print`. */
#include "cli/input/plan.h"
#include "cli/session/command.h"
#include "plans/yaml/dump.h"

static const cli_option opt_get = {"get", 0, "KEY",
                                   .help = "print one value, such as network.settings.agg_port"};

static fx_status no_such_key(const fx_plan *plan, const char *path, fx_error *err)
{
    const char *dot = strrchr(path, '.');
    const fx_node *parent =
        dot ? fx_node_find(plan->root, fx_label_printf("%.*s", (int)(dot - path), path).text)
            : plan->root;
    fx_suggestion nearest = {.word = dot ? dot + 1 : path};
    for (size_t i = 0; fx_node_is(parent, FX_NODE_MAP) && i < parent->count; i++)
        fx_suggest(&nearest, parent->entries[i].key->text);
    fx_error_set(err, "'%s' has no '%s'", plan->source->path, path);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%.*s%s'?", (int)(nearest.word - path), path,
                      nearest.best);
    else
        fx_error_hint(err, "'%s plan print' shows what it has", fx_program());
    return FX_ERR_DATA;
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *path, *key = cli_value(&session->args, &opt_get);
    FX_TRY(cli_plan_path(session, &path, err));
    FX_TRY(cli_merge_plan_defaults(session, path, &session->plan, err));
    fx_node *node = key ? fx_node_find(session->plan.root, key) : session->plan.root;
    if (key && !node)
        return no_such_key(&session->plan, key, err);

    if (cli_has(&session->args, &opt_json)) {
        cli_json json = {0};
        cli_json_node(&json, NULL, node);
        return cli_json_print(&json, err);
    }
    if (fx_node_is_scalar(node)) {
        puts(cli_safe(node->text));
        return FX_OK;
    }
    fx_buf text = {0};
    fx_status st = fx_yaml_dump(node, &text, err);
    if (st == FX_OK)
        fwrite(text.data, 1, text.size, stdout);
    fx_buf_release(&text);
    return st;
}

const cli_command cmd_plan_print = {
    .group = "plan",
    .verb = "print",
    .usage = "[-p PLAN] [OPTION...]",
    .summary = "print the plan, merged with its defaults",
    .description = "Prints the plan as OpenFL sees it: defaults merged in, and keys sorted.",
    .examples = "fx plan print\nfx plan print --get aggregator.settings.rounds_to_train\n",
    .options = (const cli_option *const[]){&opt_plan, &opt_openfl, &opt_json, &opt_get, NULL},
    .run = run,
};
