"""Convert a raw 16-bit sample to a level in millimetres."""

import sys


def level(raw):
    return raw * 5


if __name__ == "__main__":
    print(level(int(sys.argv[1])))
