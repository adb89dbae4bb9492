/* Reads the options of a listing, and makes the view that it shows. */
#include "cli/model/listing.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/input/input.h"
#include "core/model/view.h"

const cli_option opt_unfold = {"all", .help = "list every tensor, even on a terminal"};
const cli_option opt_depth = {"depth", 0, "N", .help = "fold by the first N parts of each name"};
const cli_option opt_sort = {"sort", 0, "KEY", "order the rows by size or name",
                             .choices = "size name"};

fx_status cli_read_listing(const cli_args *args, cli_listing *listing, fx_error *err)
{
    enum { DEEPEST = 100 };
    double depth = 0;
    size_t order = CLI_AS_STORED;
    FX_TRY(cli_integer(args, &opt_depth, 1, DEEPEST, &depth, err));
    if (cli_has(args, &opt_sort))
        FX_TRY(cli_choice(args, &opt_sort, &order, err));
    bool lists_all = cli_has(args, &opt_unfold) || cli_has(args, &opt_json);
    if (depth > 0 && lists_all)
        return fx_fail(err, FX_ERR_USAGE, "--all and --json list every tensor, so take no --depth");
    *listing = (cli_listing){.style = {.depth = (size_t)depth, .order = (cli_order)order},
                             .may_fold = depth > 0 || (!lists_all && isatty(STDOUT_FILENO))};
    return FX_OK;
}

fx_status cli_choose_tensors(cli_session *session, fx_model **models, size_t count, fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        fx_model *view = NULL;
        FX_TRY(cli_adopt(session, fx_view_new(&view, models[i], err), &view, err));
        view->omission_count = 0; /* Opening the model has refused them, or warned of them. */
        models[i] = view;
    }
    return cli_select_tensors(session, models, count, err);
}

static int in_order(const void *left, const void *right, void *order)
{
    const fx_tensor *a = left, *b = right;
    if (*(cli_order *)order == CLI_BY_SIZE && a->stored_size != b->stored_size)
        return a->stored_size > b->stored_size ? -1 : 1;
    return strverscmp(a->name, b->name);
}

fx_status cli_sort_tensors(fx_model *view, cli_order order, fx_error *err)
{
    if (order == CLI_AS_STORED || view->count == 0)
        return FX_OK;
    qsort_r(view->tensors, view->count, sizeof *view->tensors, in_order, &order);
    return fx_model_index_names(view, err);
}
