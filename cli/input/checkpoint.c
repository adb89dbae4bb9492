/* Tells a whole checkpoint from the start of one, and finds the rounds that only tensor.db has. */
#include "cli/input/checkpoint.h"

#include <ctype.h>

#include "cli/input/history.h"
#include "cli/session/allow.h"
#include "core/base/path.h"
#include "core/model/rearrange.h"

fx_status cli_open_checkpoint(cli_session *session, const char *path, fx_model **model,
                              fx_error *err)
{
    fx_read_options options = {.ctx = &session->ctx, .keys = &session->keys};
    return cli_adopt(session, fx_model_open(model, path, &options, err), model, err);
}

/* Only its index is needed, which takes neither a key nor a base. */
static fx_status open_reference(cli_session *session, fx_model **reference, fx_error *err)
{
    const char *path;
    if (cli_state_path(session, "init", &path, &(fx_error){0}) == FX_OK &&
        cli_open_checkpoint(session, path, reference, &(fx_error){0}) == FX_OK)
        return FX_OK;
    FX_TRY(cli_open_history(session, err));
    const fx_history *history = &session->history;
    for (size_t i = history->count; i--;) {
        path = fx_path_join(&session->arena, history->folder, history->rounds[i].file);
        if (!path)
            return fx_out_of_memory(err);
        if (cli_open_checkpoint(session, path, reference, &(fx_error){0}) == FX_OK)
            break;
    }
    return FX_OK;
}

fx_status cli_check_whole(cli_session *session, const fx_model *model, bool *was_compared,
                          fx_error *err)
{
    fx_model *reference = NULL;
    FX_TRY(open_reference(session, &reference, err));
    *was_compared = reference;
    if (!reference || fx_model_check_like(model, reference, err) == FX_OK)
        return FX_OK;
    fx_error_hint(err, "if its writer was stopped, use an earlier round; if the network has "
                       "changed, pack a new init file");
    fx_error_prefix(err, "'%s' is half written, or another network's", model->path);
    return FX_ERR_DATA;
}

static bool is_state_file(cli_session *session, const fx_model *model, const char *name)
{
    const char *path;
    return cli_state_path(session, name, &path, &(fx_error){0}) == FX_OK &&
           fx_path_same_file(path, model->path);
}

fx_status cli_check_not_cut(cli_session *session, const fx_model *model, fx_error *err)
{
    fx_model *whole = NULL;
    if (is_state_file(session, model, "best") || is_state_file(session, model, "last"))
        FX_TRY(open_reference(session, &whole, err));
    if (!whole || !fx_model_stops_short(model, whole))
        return FX_OK;
    fx_error_set(
        err, "'%s' is cut short: it ends before '%s', after %zu of the %zu tensors of '%s'",
        model->path, whole->tensors[model->count].name, model->count, whole->count, whole->path);
    fx_error_hint(err, "wait until its writer is done, or use an earlier round");
    return cli_refuse_unless_allowed(&session->args, "cut-short", err);
}

fx_status cli_find_database(cli_session *session, const char **path, fx_error *err)
{
    FX_TRY(fx_plan_database(&session->plan, path, err));
    if (*path && !fx_path_is_file(*path))
        *path = NULL;
    return FX_OK;
}

fx_status cli_open_database(cli_session *session, fx_model **model, fx_error *err)
{
    const char *path;
    fx_tensor_db_summary summary;
    fx_model *newest;
    FX_TRY(cli_find_database(session, &path, err));
    if (!path)
        return FX_OK;
    FX_TRY(fx_tensor_db_summarize(path, &summary, err));
    if (summary.round < 0)
        return FX_OK;
    FX_TRY(cli_open_checkpoint(session, path, &newest, err));
    FX_TRY(cli_check_whole(session, newest, &(bool){false}, err));
    *model = newest;
    return FX_OK;
}

static void put_shell_word(fx_buf *line, const char *word, size_t length)
{
    for (const char *c = word; c < word + length; c++) {
        bool is_plain = isalnum((unsigned char)*c) || *c & 0x80 || strchr("%+,-./:=@_", *c);
        fx_buf_printf(line, "%s%c", is_plain ? "" : "\\", *c);
    }
}

static void put_command(fx_buf *line, char **argv, const char *argument, const char *replacement)
{
    fx_buf_puts(line, fx_program());
    for (char **word = argv + 1; *word; word++) {
        size_t length = strlen(*word), start = (uintptr_t)argument - (uintptr_t)*word;
        fx_buf_puts(line, length ? " " : " ''");
        put_shell_word(line, *word, FX_MIN(start, length));
        if (start < length)
            put_shell_word(line, replacement, strlen(replacement));
    }
}

fx_status cli_check_not_behind(cli_session *session, const fx_model *model, const char *argument,
                               fx_error *err)
{
    const char *path = NULL;
    fx_tensor_db_summary database;
    if (is_state_file(session, model, "last"))
        FX_TRY(cli_find_database(session, &path, err));
    if (!path)
        return FX_OK;
    if (fx_tensor_db_summarize(path, &database, err) != FX_OK) {
        fx_error_prefix(err, "'%s' may be a round behind", model->path);
        fx_error_hint(err, "mend the database");
    } else if (database.round > model->round) {
        fx_buf command = {0};
        put_command(&command, session->argv, argument, path);
        fx_error_set(err, "'%s' is round %d, and the run's result is round %d", model->path,
                     model->round, database.round);
        fx_error_hint(err, "take that result: %s", fx_buf_text(&command));
        fx_buf_release(&command);
    } else {
        return FX_OK;
    }
    return cli_refuse_unless_allowed(&session->args, "old-round", err);
}
