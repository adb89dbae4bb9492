/* `fx plan freeze`. */
#include "cli/input/plan.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "plans/yaml/dump.h"

static fx_status require_init_file(cli_session *session, fx_error *err)
{
    const char *init;
    FX_TRY(cli_state_path(session, "init", &init, err));
    if (fx_path_exists(init))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("make it with '%s model pack -i MODEL', or OpenFL's 'fx plan initialize'",
                fx_program()),
        "the plan is not initialized: there is no '%s'", init);
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_label hash;
    FX_TRY(cli_hash_plan(session, &hash, err));
    FX_TRY(require_init_file(session, err));
    const char *path = session->plan.source->path;
    int stem = (int)(strlen(path) - strlen(fx_path_extension(path)));
    const char *frozen = fx_arena_printf(&session->arena, "%.*s_%.8s.yaml", stem, path, hash.text);
    if (!frozen)
        return fx_out_of_memory(err);

    fx_buf text = {0};
    bool already = fx_path_exists(frozen);
    fx_status st = fx_yaml_dump(session->plan.root, &text, err);
    if (st == FX_OK && !already)
        st = fx_write_file(frozen, (fx_outfile_options){.mode = 0400}, fx_buf_span(&text), err);
    fx_buf_release(&text);
    if (st == FX_OK && !cli_is_quiet())
        printf("%s %s\n", already ? "The plan is already frozen as" : "Froze the plan as",
               cli_safe(frozen));
    return st;
}

const cli_command cmd_plan_freeze = {
    .group = "plan",
    .verb = "freeze",
    .usage = "[-p PLAN] [--openfl VERSION]",
    .summary = "keep a read-only copy of the merged plan",
    .description = "Writes the merged plan to plan_HASH.yaml beside it, with mode 0400. As in "
                   "OpenFL, the init file must exist.",
    .examples = "fx plan freeze --openfl 1.7\n",
    .options = (const cli_option *const[]){&opt_plan, &opt_openfl, NULL},
    .run = run,
};
