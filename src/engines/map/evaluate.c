/* Runs a program over planes, one block at a time and one step after another. A step is computed
 * only along the directions in which its operands vary: once per channel, or once in all. */
#include "engines/map/program.h"

/* Shorter rows would leave most lanes idle, so their operands are spread out to one long row. */
enum { SHORT_ROW = 16 };

typedef struct Block {
    const MapProgram *program;
    const MapPlane *output, *inputs;
    bool streams;
    int64_t row, column; /* where it starts */
    int64_t rows, columns;
    char *registers;
    MapPlane values[MAX_TERMS];
} Block;

static bool has_short_rows(int64_t rows, int64_t columns) {
    return columns < SHORT_ROW && rows > 1;
}

/* Whether each row starts where the one before ends. This holds for a single number, too. */
static bool is_flat(MapPlane plane, int64_t columns) {
    return plane.row_stride == plane.column_stride * columns;
}

static MapPlane register_plane(const Block *block, const MapStep *step, int64_t rows,
                               int64_t columns) {
    return (MapPlane){block->registers + step->register_offset, rows > 1 ? columns : 0,
                      columns > 1};
}

static MapPlane read_input(const Block *block, const MapStep *step) {
    MapPlane plane = plane_from(block->inputs[step->input], block->row, block->column, step->size);
    plane.row_stride = block->rows > 1 ? plane.row_stride : 0;
    plane.column_stride = block->columns > 1 ? plane.column_stride : 0;
    bool spread = has_short_rows(block->rows, block->columns) && !is_flat(plane, block->columns);
    if (!spread && (uint64_t)plane.column_stride <= 1) {
        return plane;
    }
    int64_t rows = spread || plane.row_stride ? block->rows : 1;
    MapPlane gathered = register_plane(block, step, rows, block->columns);
    block->program->copy->plane(&gathered, &plane, rows, block->columns, step->size);
    return gathered;
}

static void apply(const MapStep *step, MapPlane *planes, int64_t rows, int64_t columns,
                  bool streams) {
    bool flat = rows > 1 && planes[0].row_stride == columns;
    for (int index = 1; flat && index <= step->operand_count; index++) {
        flat = is_flat(planes[index], columns) || (columns == 1 && planes[index].row_stride == 1);
    }
    if (flat) {
        for (int index = 1; index <= step->operand_count; index++) {
            planes[index].column_stride = planes[index].row_stride != 0;
        }
        columns *= rows;
        rows = 1;
    }
    if (step->function != MAP_CAST) {
        step->kernel(planes, rows, columns, streams);
        return;
    }
    const Conversion *conversion = &step->conversion;
    for (int64_t row = 0; row < rows; row++) {
        conversion_run(conversion, plane_from(planes[0], row, 0, conversion->to_size).data,
                       plane_from(planes[1], row, 0, conversion->from_size).data, columns);
    }
}

/* Writes to `target` if there is one and the result fills it, and else to the step's register. */
static MapPlane compute(const Block *block, const MapStep *step, const MapPlane *target) {
    MapPlane planes[1 + MAX_TERM_OPERANDS];
    int64_t rows = 1;
    int64_t columns = 1;
    for (int index = 0; index < step->operand_count; index++) {
        planes[index + 1] = block->values[step->operands[index]];
        rows = planes[index + 1].row_stride ? block->rows : rows;
        columns = planes[index + 1].column_stride ? block->columns : columns;
    }
    bool fills = target && rows == block->rows && columns == block->columns;
    planes[0] = fills ? *target : register_plane(block, step, rows, columns);
    apply(step, planes, rows, columns, fills && block->streams);
    return planes[0];
}

static void evaluate_block(Block *block) {
    const MapProgram *program = block->program;
    int last = program->step_count - 1;
    int64_t size = program->steps[last].size;
    MapPlane output = plane_from(*block->output, block->row, block->column, size);
    bool direct = output.column_stride == 1 &&
                  (!has_short_rows(block->rows, block->columns) || is_flat(output, block->columns));
    for (int index = 0; index <= last; index++) {
        const MapStep *step = &program->steps[index];
        if (step->function == MAP_INPUT) {
            block->values[index] = read_input(block, step);
        } else if (step->function == MAP_CONSTANT) {
            block->values[index] = (MapPlane){(void *)&step->constant, 0, 0};
        } else {
            block->values[index] = compute(block, step, index == last && direct ? &output : NULL);
        }
    }
    if (block->values[last].data != output.data) {
        program->copy->plane(&output, &block->values[last], block->rows, block->columns, size);
    }
}

/* Whole rows, unless they are too long or an input is best read down its columns. */
static int64_t block_width(const Block *block, int64_t rows, int64_t columns) {
    const MapProgram *program = block->program;
    int64_t widest = program->block;
    for (int index = 0; rows > 1 && index < program->step_count; index++) {
        const MapStep *step = &program->steps[index];
        if (step->function == MAP_INPUT && block->inputs[step->input].row_stride == 1 &&
            block->inputs[step->input].column_stride > 1) {
            widest = maximum(program->block / minimum(rows, 16) / 16 * 16, 16);
        }
    }
    return minimum(widest, columns);
}

static __attribute__((noinline)) void evaluate_blocks(const MapProgram *program,
                                                      const MapPlane *output,
                                                      const MapPlane *inputs, int64_t rows,
                                                      int64_t columns, bool streams) {
    _Alignas(MEMORY_ALIGNMENT) char registers[REGISTER_FILE_BYTES];
    Block block;
    block.program = program;
    block.output = output;
    block.inputs = inputs;
    block.streams = streams;
    block.registers = registers;
    bool fits = rows * columns <= program->block;
    int64_t width = fits ? columns : block_width(&block, rows, columns);
    int64_t height = fits ? rows : program->block / width;
    for (block.row = 0; block.row < rows; block.row += height) {
        block.rows = minimum(height, rows - block.row);
        for (block.column = 0; block.column < columns; block.column += width) {
            block.columns = minimum(width, columns - block.column);
            evaluate_block(&block);
        }
    }
}

/* A program of one kernel needs neither registers nor blocks, if that kernel can read the operands
 * with the strides that they have. */
static bool evaluate_directly(const MapProgram *program, const MapPlane *output,
                              const MapPlane *inputs, int64_t rows, int64_t columns, bool streams) {
    const MapStep *last = &program->steps[program->step_count - 1];
    MapPlane planes[1 + MAX_TERM_OPERANDS];
    planes[0] = *output;
    for (int index = 0; index < last->operand_count; index++) {
        const MapStep *step = &program->steps[last->operands[index]];
        planes[index + 1] = step->function == MAP_INPUT ? inputs[step->input]
                                                        : (MapPlane){(void *)&step->constant, 0, 0};
        if ((uint64_t)planes[index + 1].column_stride > 1) {
            return false;
        }
    }
    apply(last, planes, rows, columns, streams);
    return true;
}

void map_evaluate(const MapProgram *program, const MapPlane *output, const MapPlane *inputs,
                  int64_t rows, int64_t columns, bool streams) {
    if (rows <= 0 || columns <= 0) {
        return;
    }
    bool simple =
        program->one_kernel && output->column_stride == 1 && !has_short_rows(rows, columns);
    if (!simple || !evaluate_directly(program, output, inputs, rows, columns, streams)) {
        evaluate_blocks(program, output, inputs, rows, columns, streams);
    }
}

void map_run_planes(const MapProgram *program, MapPlane output, const MapPlane *inputs,
                    int64_t rows, int64_t columns) {
    map_evaluate(program, &output, inputs, rows, columns, false);
}
