def adjust_address(address):
    address.country = address.country.upper()
