/* Copies a file that OpenFL may be rewriting in place. */
#include "cli/output/copy.h"

#include "core/formats/format.h"

fx_status cli_copy_input(const fx_input *input, const char *path, fx_outfile_options options,
                         fx_error *err)
{
    fx_outfile *out = NULL;
    fx_status st = fx_outfile_new(&out, path, options, err);
    if (st == FX_OK)
        st = fx_copy_bytes(input, 0, input->size, out, err);
    if (st == FX_OK)
        st = fx_input_check_unchanged(input, err);
    if (st == FX_OK)
        st = fx_outfile_commit(out, err);
    fx_outfile_free(out);
    return st;
}
