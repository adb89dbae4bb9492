/* Loads plans for the plan commands. */
#include "cli/plan/plan.h"

#include "plans/check/validate.h"
#include "plans/hash.h"

const cli_option opt_openfl = {"openfl", 0, "VERSION",
                               "OpenFL's release, 1.5 to 1.9 (default: the best fit)",
                               .choices = CLI_RELEASES};

fx_status cli_release(const cli_session *session, fx_release *release, fx_error *err)
{
    return cli_named_release(session, &opt_openfl, release, err);
}

fx_status cli_named_release(const cli_session *session, const cli_option *option,
                            fx_release *release, fx_error *err)
{
    const char *text = cli_value(&session->args, option);
    *release = 0;
    if (!text)
        return FX_OK;
    if (!fx_release_parse(text, release) || *release < FX_OLDEST_RELEASE)
        return fx_fail(err, FX_ERR_USAGE, "--%s cannot be '%s'; fx knows %s", option->name, text,
                       opt_openfl.choices);
    if (*release > FX_LATEST_RELEASE)
        return fx_fail_with_hint(
            err, FX_ERR_USAGE, "update fx, or give the latest release that it knows",
            "OpenFL 1.%d is newer than this fx, which knows %s", *release, opt_openfl.choices);
    return FX_OK;
}

fx_status cli_plan_path(cli_session *session, const char **path, fx_error *err)
{
    *path = cli_value(&session->args, &opt_plan);
    if (!*path)
        FX_TRY(fx_plan_locate(path, &session->arena, err));
    if (!*path)
        return fx_fail_with_hint(err, FX_ERR_DATA, "run this in a workspace, or name a plan",
                                 "there is no " FX_PLAN_PATH " here or above");
    return FX_OK;
}

fx_status cli_merge_plan_defaults(cli_session *session, const char *path, fx_plan *plan,
                                  fx_error *err)
{
    fx_source *source = FX_NEW(&plan->arena, fx_source, 1);
    path = fx_plan_file(&plan->arena, path);
    if (!source || !path)
        return fx_out_of_memory(err);
    if (!plan->release)
        FX_TRY(cli_release(session, &plan->release, err));

    bool inferred = !plan->release;
    fx_status st = fx_source_read(source, path, &plan->arena, &plan->failed_at, err);
    if (st == FX_OK && inferred)
        st = fx_infer_release(source, &plan->release, err);
    if (st == FX_OK)
        st = fx_plan_parse(plan, source, err);
    if (st == FX_OK && inferred && strstr(source->text, "defaults"))
        cli_log(CLI_INFO, "using the defaults of OpenFL 1.%d, the plan's best fit; see --openfl",
                plan->release);
    return fx_fail_at(err, st, plan->failed_at);
}

fx_status cli_hash_plan(cli_session *session, fx_label *hash, fx_error *err)
{
    const char *path;
    session->plan.shipped_defaults_only = true;
    FX_TRY(cli_plan_path(session, &path, err));
    FX_TRY(cli_merge_plan_defaults(session, path, &session->plan, err));
    if (session->plan.local_defaults.count)
        cli_log(CLI_INFO, "like OpenFL, this ignores the defaults files in the workspace");
    return fx_plan_hash(&session->plan, hash, err);
}

fx_status cli_plan_hash_if_any(cli_session *session, fx_label *hash, fx_error *err)
{
    *hash = (fx_label){""};
    FX_TRY(cli_read_plan_if_any(session, err));
    if (!session->plan.root)
        return FX_OK;
    fx_plan plan = {.shipped_defaults_only = true};
    fx_status st = fx_infer_release(session->plan.source, &plan.release, err);
    if (st == FX_OK)
        st = fx_plan_parse(&plan, session->plan.source, err);
    if (st == FX_OK)
        st = fx_plan_hash(&plan, hash, err);
    fx_plan_release(&plan);
    if (st == FX_ERR_DATA)
        cli_log(CLI_WARNING, "the plan's hash is not recorded: %s", err->message);
    return st == FX_ERR_DATA ? FX_OK : st;
}

void cli_json_node(cli_json *json, const char *key, const fx_node *node)
{
    if (node->kind == FX_NODE_FLOAT) {
        cli_json_number(json, key, node->number);
    } else if (node->kind < FX_NODE_FLOAT) {
        cli_json_literal(json, key, node->text);
    } else if (fx_node_is_scalar(node)) {
        cli_json_string(json, key, node->text);
    } else {
        cli_json_open(json, key, node->kind == FX_NODE_MAP ? '{' : '[');
        for (size_t i = 0; i < node->count; i++)
            cli_json_node(json, node->entries[i].key ? node->entries[i].key->text : NULL,
                          node->entries[i].value);
        cli_json_close(json, node->kind == FX_NODE_MAP ? '}' : ']');
    }
}
