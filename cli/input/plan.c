/* Loads plans for the plan commands. */
#include "cli/input/plan.h"

#include "plans/check/validate.h"
#include "plans/hash.h"

const cli_option opt_openfl = {
    "openfl", 0, "VERSION",
    "OpenFL's release, 1.5 to 1.9 (default: that of requirements.txt, or the installed one)",
    .choices = CLI_RELEASES};

fx_status cli_release(const cli_session *session, const cli_option *option, fx_release *release,
                      fx_error *err)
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

fx_status cli_choose_release(const cli_session *session, const fx_source *source,
                             fx_release *release, fx_error *err)
{
    fx_release_origin origin;
    FX_TRY(cli_release(session, &opt_openfl, release, err));
    FX_TRY(fx_choose_release(source, release, &origin, err));
    if (origin != FX_RELEASE_NAMED && strstr(source->text, "defaults"))
        cli_log(CLI_INFO, "using the defaults of OpenFL 1.%d (%s)", *release,
                fx_release_origin_text(origin));
    return FX_OK;
}

static fx_status merge(const cli_session *session, const fx_source *source, fx_plan *plan,
                       fx_error *err)
{
    if (!plan->release)
        FX_TRY(cli_choose_release(session, source, &plan->release, err));
    fx_status st = fx_plan_parse(plan, source, err);
    return fx_fail_at(err, st, plan->failed_at);
}

fx_status cli_merge_plan_defaults(cli_session *session, const char *path, fx_plan *plan,
                                  fx_error *err)
{
    fx_source *source;
    FX_TRY(fx_plan_read_source(plan, path, &source, err));
    return merge(session, source, plan, err);
}

fx_status cli_hash_plan(cli_session *session, fx_label *hash, fx_error *err)
{
    fx_plan *plan = &session->plan;
    const char *path;
    fx_source *source;
    fx_release named;
    FX_TRY(cli_release(session, &opt_openfl, &named, err));
    FX_TRY(cli_plan_path(session, &path, err));
    FX_TRY(fx_plan_read_source(plan, path, &source, err));
    FX_TRY(fx_plan_sure_hash(source, named, hash, err));

    plan->shipped_defaults_only = true;
    FX_TRY(merge(session, source, plan, err));
    if (plan->local_defaults.count)
        cli_log(CLI_INFO, "like OpenFL, this ignores the defaults files in the workspace");
    return FX_OK;
}

fx_status cli_plan_hash_if_any(cli_session *session, fx_label *hash, fx_error *err)
{
    *hash = (fx_label){""};
    FX_TRY(cli_read_plan_if_any(session, err));
    fx_status st =
        session->plan.root ? fx_plan_sure_hash(session->plan.source, 0, hash, err) : FX_OK;
    if (st != FX_ERR_DATA)
        return st;
    cli_log(CLI_WARNING, "the plan's hash is not recorded: %s", err->message);
    *hash = (fx_label){""};
    *err = (fx_error){0};
    return FX_OK;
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
