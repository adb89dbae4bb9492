/* `fx model hash`. */
#include "cli/input/input.h"
#include "cli/session/command.h"
#include "cli/term/json.h"
#include "core/measure/fingerprint.h"

static fx_status hash(cli_session *session, const char *name, void *user, fx_error *err)
{
    (void)user;
    fx_model *model;
    fx_fingerprint fingerprint;
    FX_TRY(cli_open_model(session, name, &model, err));
    FX_TRY(cli_unlock(session, model, err));
    FX_TRY(fx_model_fingerprint(model, &fingerprint, &session->ctx, err));
    if (!cli_has(&session->args, &opt_json)) {
        printf("%s  %s\n", fx_fingerprint_label(&fingerprint).text, cli_safe(model->path));
        return FX_OK;
    }
    cli_json json = cli_json_object();
    cli_json_string(&json, "path", model->path);
    cli_json_string(&json, "fingerprint", fx_fingerprint_label(&fingerprint).text);
    return cli_json_print(&json, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    return cli_each_model(session, hash, NULL, err);
}

const cli_command cmd_model_hash = {
    .group = "model",
    .verb = "hash",
    .usage = "[MODEL...] [--json]",
    .summary = "print a model's fingerprint",
    .description =
        "A fingerprint is a hash of the names, dtypes, shapes and values. It is the same "
        "in every format and lossless pipeline, and in any order of the tensors.",
    .examples = "fx model hash best model.pt\n",
    .options = (const cli_option *const[]){&opt_base, &opt_json, &opt_plan, &opt_select, NULL},
    .max_operands = CLI_ANY,
    .run = run,
};
