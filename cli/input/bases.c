/* Opens the models that --base names. pipelines/pbuf/bases.h matches them to differences. */
#include "cli/input/bases.h"

#include "cli/input/input.h"
#include "core/base/path.h"

const cli_option opt_base = {
    "base", 0, "OLD", "the model that a difference is from; may be repeated", .repeats = true};

fx_status cli_open_bases(cli_session *session, fx_error *err)
{
    cli_list names = cli_values(&session->args, &opt_base);
    for (size_t i = session->bases.count; i < names.count; i++) {
        fx_model *base;
        FX_TRY(cli_open_reference(session, names.items[i], &base, err));
        FX_TRY(cli_find_key(session, base, err));
        FX_TRY(fx_bases_offer(&session->bases, base, &session->arena, err));
        session->lasting_models = session->model_count;
    }
    return FX_OK;
}

fx_status cli_starting_model(cli_session *session, const fx_model **base, fx_error *err)
{
    FX_TRY(cli_open_bases(session, err));
    return fx_bases_newest(&session->bases, base, &session->ctx, err);
}

fx_status cli_spare_bases(const cli_session *session, const char *path, fx_error *err)
{
    for (size_t i = 0; i < session->bases.count; i++)
        if (fx_path_same_file(path, session->bases.offers[i].model->path))
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "choose another name with -o",
                "'%s' is a base, and the difference could not be read without it", path);
    return FX_OK;
}
