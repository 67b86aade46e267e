# Tools whose arguments cover what parsers get wrong. Each `request` asks for one call, with a number
# in the place of {n}. `example` is the right call for the number 7.
- name: run_shell
  description: Run a shell command.
  properties:
    command: {type: string}
    timeout_seconds: {type: integer, minimum: 1}
  request: >-
    Run this exactly, with a timeout of {n} seconds:
    grep -rn "TODO\|FIXME" src/ | awk -F: '{print $1}' | sort -u > /tmp/open.txt 2>&1
  example:
    command: >-
      grep -rn "TODO\|FIXME" src/ | awk -F: '{print $1}' | sort -u > /tmp/open.txt 2>&1
    timeout_seconds: 7

- name: write_file
  description: Create a text file.
  properties:
    path: {type: string}
    text: {type: string}
  request: >-
    Create pages/note{n}.py. It should define a function with a docstring that returns the HTML
    <p class="note">A & B</p> followed by a newline.
  example:
    path: pages/note7.py
    text: |
      def note():
          """Give the note."""
          return '<p class="note">A & B</p>\n'

- name: store_setting
  description: Store a setting. Its value is always a string, even if it holds JSON.
  properties:
    key: {type: string}
    value: {type: string}
  request: 'Store the text {"retries": {n}, "hosts": ["a", "b"]} under the key upload.'
  example: {key: upload, value: '{"retries": 7, "hosts": ["a", "b"]}'}

- name: track_parcel
  description: Look up a parcel. Both codes are strings of digits.
  properties:
    parcel_code: {type: string}
    postcode: {type: string}
  request: Where is parcel 4410{n}, on its way to the postcode 01067?
  example: {parcel_code: "44107", postcode: "01067"}

- name: set_freezer
  description: Set a freezer's temperature and its alarm.
  properties:
    freezer: {type: integer}
    celsius: {type: number, maximum: 0}
    alarm: {type: boolean}
    mode: {type: string, enum: [eco, normal, boost]}
  request: Put freezer {n} in boost mode at minus 18.5 degrees, with its alarm off.
  example: {freezer: 7, celsius: -18.5, alarm: false, mode: boost}

- name: place_order
  description: Order goods for delivery.
  properties:
    lines:
      type: array
      minItems: 1
      items:
        type: object
        properties: {article: {type: string}, quantity: {type: integer}}
        required: [article, quantity]
        additionalProperties: false
    address:
      type: object
      properties: {street: {type: string}, town: {type: string}}
      required: [street, town]
      additionalProperties: false
  request: Order {n} candles and two kettles for 4 Mill Lane, Ely.
  example:
    lines: [{article: candle, quantity: 7}, {article: kettle, quantity: 2}]
    address: {street: 4 Mill Lane, town: Ely}

- name: assign_ticket
  description: Change who works on a ticket. Null means nobody, or no limit.
  properties:
    ticket: {type: integer}
    assignee: {anyOf: [{type: string}, {type: "null"}]}
    days_allowed: {anyOf: [{type: integer}, {type: "null"}]}
  request: Leave ticket {n} with nobody assigned, and allow 14 days for it.
  example: {ticket: 7, assignee: null, days_allowed: 14}

- name: plot_grid
  description: Draw a table of numbers as a heat map.
  properties:
    rows: {type: array, items: {type: array, items: {type: number}}}
    labels: {type: array, items: {type: string}}
  request: Plot the rows 1, 0.25, {n} and -3, 0, 1e-4, with an empty list of labels.
  example: {rows: [[1, 0.25, 7], [-3, 0, 0.0001]], labels: []}

- name: send_greeting
  description: Send a greeting in several languages.
  properties:
    room: {type: integer}
    texts:
      type: object
      description: The text for each language code.
      additionalProperties: {type: string}
  request: 'Greet room {n} with "Grüß dich" for de, "你好 👋" for zh and "مرحبا" for ar.'
  example: {room: 7, texts: {de: Grüß dich, zh: 你好 👋, ar: مرحبا}}

- name: measure_route
  description: Measure the distance between two points of the map.
  properties:
    start: {$ref: "#/$defs/point"}
    end: {$ref: "#/$defs/point"}
  definitions:
    point:
      type: object
      properties: {x: {type: number}, y: {type: number}}
      required: [x, y]
      additionalProperties: false
  request: Measure the route from x 0, y {n} to x 2.5, y -4.
  example: {start: {x: 0, y: 7}, end: {x: 2.5, y: -4}}

- name: edit_file
  description: Replace passages of a file.
  properties:
    path: {type: string}
    edits:
      type: array
      items:
        type: object
        properties: {old: {type: string}, new: {type: string}}
        required: [old, new]
        additionalProperties: false
  request: >-
    In C:\work\build{n}.js, replace if (a < b) { with if (a <= b) { and delete the text
    console.log("x\ty");
  example:
    path: C:\work\build7.js
    edits: [{old: "if (a < b) {", new: "if (a <= b) {"}, {old: 'console.log("x\ty");', new: ""}]

- name: list_printers
  description: List the printers that are switched on.
  properties: {}
  request: I have {n} pages to print. List the printers.
  example: {}
