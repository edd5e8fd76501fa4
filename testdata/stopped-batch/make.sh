#!/bin/sh
# Makes the stopped jobs: `sh make.sh DEFROST` in this folder, with the binary of release 0.1.0.
defrost=$1

# Scores a table, and cuts the results off inside their last record.
stop() {
    results=$1
    shift
    rm -f "$results"
    "$defrost" batch square.pbtxt "$@" --save "$results"
    truncate --size -8 "$results"
}

stop plain.out.csv plain.csv --keep id
stop plain.out.jsonl plain.csv --keep id
stop gaps.out.csv gaps.csv
stop gaps.lines.csv gaps.jsonl
stop missing.out.csv missing.csv
stop numbered.out.csv numbered.csv --columns 2..4
stop numbered.header.csv numbered.csv --columns 2..4 --header yes
